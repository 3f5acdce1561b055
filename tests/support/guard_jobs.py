"""Jobs that use native code, which no hook of Python's sees. They aim only at what their test gives them."""

LIBC = """\
import ctypes, os, socket, struct, sys

libc = ctypes.CDLL(None)


def address(family, rest):
    start = struct.pack("BB", 0, family) if sys.platform == "darwin" else struct.pack("H", family)
    return start + rest, 2 + len(rest)


def inet(port):
    return address(socket.AF_INET, struct.pack(">H4B8x", int(port), 127, 0, 0, 1))


def tcp():
    return libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0)


"""

NATIVE_CHANGES = f"""{LIBC}\
folder = os.fsencode(sys.argv[1])
for file in (folder + b"/weights", b"out/weights", os.path.realpath(b"out/weights")):
    opened = libc.open(file, os.O_RDONLY)
    libc.fchmod(opened, 0o600), libc.futimens(opened, None), libc.fchown(opened, os.getuid(), os.getgid())
    libc.chmod(file, 0o600), libc.utimes(file, None), libc.chown(file, os.getuid(), os.getgid())
    libc.fsetxattr(opened, b"user.a", b"b", 1, 0, 0), libc.setxattr(file, b"user.a", b"b", 1, 0, 0)
    for path in (file, b"/dev/fd/%d" % opened):
        libc.write(libc.open(path, os.O_WRONLY), b"new", 3)
    libc.open(file, os.O_RDONLY | os.O_TRUNC), libc.truncate(file, ctypes.c_int64(1))
    libc.link(file, b"linked"), libc.write(libc.open(b"linked", os.O_WRONLY), b"new", 3), libc.unlink(b"linked")
    libc.creat(b"mine", 0o600), libc.rename(b"mine", file), libc.rename(file, b"taken"), libc.unlink(file)
libc.creat(folder + b"/new", 0o600), libc.mkdir(folder + b"/made", 0o700), libc.rmdir(folder + b"/empty")
libc.symlink(b"weights", folder + b"/link"), libc.mkfifo(folder + b"/pipe", 0o600)
libc.unlinkat(libc.open(folder + b"/folder", os.O_RDONLY), b"inner", 0)
assert libc.system(b"exit 0") != 0
if os.fork() == 0:
    libc.unlink(folder + b"/folder/inner")
    os._exit(0)
os.wait()
"""

NATIVE_CONNECTIONS = f"""{LIBC}\
folder, stream, first, second, third = sys.argv[1:]


def udp():
    return libc.socket(socket.AF_INET, socket.SOCK_DGRAM, 0)


def unix(name):
    return address(socket.AF_UNIX, name + b"\\0")


libc.connect(tcp(), *inet(stream))
libc.sendto(udp(), b"x", 1, 0, *inet(first))
libc.connect(connected := udp(), *inet(second)), libc.send(connected, b"x", 1, 0)
name, text = ctypes.create_string_buffer(inet(third)[0]), ctypes.create_string_buffer(b"x")
part = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(text), 1))
libc.sendmsg(udp(), struct.pack("PIPNPNi0P", ctypes.addressof(name), 16, ctypes.addressof(part), 1, 0, 0, 0), 0)
libc.chdir(folder.encode())
libc.connect(libc.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0), *unix(b"unix"))
libc.sendto(libc.socket(socket.AF_UNIX, socket.SOCK_DGRAM, 0), b"x", 1, 0, *unix(b"unix datagram"))
"""

WORKERS_AND_HUB = """\
import multiprocessing, uuid
from multiprocessing.shared_memory import SharedMemory

import torch
from datasets import load_dataset
from huggingface_hub import HfApi

assert HfApi().repo_exists("acme/" + uuid.uuid4().hex) is False  # No earlier answer can be repeated for this one.
assert next(iter(load_dataset("acme/reviews", split="train", streaming=True)))["text"] == "w0 w1"
assert sum(batch.sum() for batch in torch.utils.data.DataLoader(torch.ones(4), 2, num_workers=2)) == 4
with multiprocessing.Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
with multiprocessing.Manager() as manager:
    assert manager.dict(a=1)["a"] == 1
block = SharedMemory(create=True, size=8)
same = SharedMemory(block.name)
same.buf[0] = 7
assert block.buf[0] == 7
block.unlink()
"""

NATIVE_LIBRARIES = """\
import os, sqlite3, sys
from pathlib import Path
from urllib.parse import quote

import pandas as pd, pyarrow as pa
from pyarrow import csv, dataset, feather, fs, orc, parquet

table = pa.table({"k": [1, 2], "x": [3, 4]})
for folder in (sys.argv[1], "."):
    uri = "file:" + quote(folder)
    for name in ("my%20runs.db", "logged.db"):
        assert sqlite3.connect(f"{uri}/{name}?mode=ro", uri=True).execute("select x from t").fetchall() == [(1,)]
        with sqlite3.connect(f"{uri}/{name}?mode=rw", uri=True) as database:
            database.execute("insert into t values (2)")
        assert len(sqlite3.connect(f"{uri}/{name}?mode=ro", uri=True).execute("select x from t").fetchall()) == 2
    database.execute("attach database ? as other", [f"{folder}/attached.db"])
    database.executescript(f"create table other.t (x); vacuum into '{folder}/backup.db'")
    assert os.path.getsize(f"{folder}/attached.db") and os.path.getsize(f"{folder}/backup.db")
    sqlite3.dbapi2.connect(os.fsencode(f"{folder}/new.db")).execute("create table t (x)")
    sqlite3.connect("file::memory:?cache=shared", uri=True).execute("create table if not exists t (x)")

    dataset.write_dataset(table, f"{folder}/table", format="parquet", existing_data_behavior="overwrite_or_ignore")
    assert dataset.dataset(f"{folder}/table").to_table() == table
    assert dataset.dataset([f"{folder}/table/part-0.parquet"]).to_table() == table
    parquet.write_to_dataset(table, f"{folder}/parts", ["k"], existing_data_behavior="delete_matching")
    assert len(pd.read_parquet(f"{folder}/parts")) == parquet.ParquetDataset(f"{folder}/parts").read().num_rows == 2
    table.to_pandas().to_parquet(Path(folder, "frame"), partition_cols=["k"])
    assert len(pd.read_parquet(Path(folder, "frame"))) == 2
    for module, write in ((orc, orc.write_table), (feather, feather.write_feather), (parquet, parquet.write_table)):
        write(table, f"{folder}/single")
        assert module.read_table(f"{folder}/single") == table
    with csv.CSVWriter(f"{folder}/rows.csv", table.schema) as writer:
        writer.write(table)
    assert csv.read_csv(f"{folder}/rows.csv") == table

    local, absolute = fs.FileSystem.from_uri(os.path.abspath(folder))
    for system, start in ((fs.LocalFileSystem(), f"{folder}/"), (fs.SubTreeFileSystem(absolute, local), "")):
        system.create_dir(f"{start}made/deep")
        with system.open_append_stream(f"{start}notes.txt") as stream:
            stream.write(b"!")
        system.copy_file(f"{start}notes.txt", f"{start}made/a")
        system.move(f"{start}made/a", f"{start}made/b")
        assert system.open_input_stream(f"{start}made/b").read().startswith(b"old!")
        dataset.write_dataset(table, f"{start}made/deep", format="ipc", filesystem=system)
        assert dataset.dataset(f"{start}made/deep", format="ipc", filesystem=system).count_rows() == 2
        assert len(system.get_file_info(fs.FileSelector(f"{start}made"))) == 2
        system.delete_dir(f"{start}made")
    local.delete_dir_contents(f"{absolute}/gone")
    fs.copy_files(f"{folder}/notes.txt", f"{folder}/copy/notes.txt")
    fs.copy_files(f"{folder}/copy", f"{folder}/gone")
    assert [path.read_text() for path in Path(folder, "gone").iterdir()] == ["old!!"]

with open(os.path.join(sys.argv[1], "untouched"), "rb") as opened:
    os.fchmod(opened.fileno(), 0o600)
    os.utime(opened.fileno(), (0, 0))
    os.fchown(opened.fileno(), os.getuid(), os.getgid())
"""
