"""TensorFlow reads and writes in native code, past the guard's hooks. So its savers do nothing here."""

from typing import Any

from diagnose.jobs.libraries import KERAS_PACKAGES
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Hooks, Refused


def install(hooks: Hooks, evidence: Evidence) -> None:
    def withhold(owner: Any, *names: str) -> None:
        hooks.wrap(owner, *names)(lambda *_, **__: evidence.withhold("saving or restoring a model"))

    def local_only(original: Any, *args: Any, **kwargs: Any) -> Any:
        if remote := next(
            (each for each in (*args, *kwargs.values()) if isinstance(each, str) and "://" in each), None
        ):
            raise Refused(f"TensorFlow would reach {remote}. Give the job a local path")
        return original(*args, **kwargs)

    def guard_tensorflow(tf: Any) -> None:
        wrap = hooks.wrap
        withhold(tf.saved_model, "save")
        withhold(tf.train.Checkpoint, "save", "write", "restore")
        withhold(tf.train.CheckpointManager, "save")
        wrap(tf.summary, "create_file_writer")(lambda *_, **__: tf.summary.create_noop_writer())
        wrap(tf.io.gfile, "copy", "rename", "remove", "rmtree", "mkdir", "makedirs")(local_only)
        wrap(tf.io, "write_file")(local_only)
        wrap(tf.data.Dataset, "save", "cache", "snapshot")(local_only)
        for writer in (tf.io.gfile.GFile, tf.io.TFRecordWriter):
            wrap(writer, "__init__")(local_only)

    def guard_keras(keras: Any) -> None:
        withhold(keras.Model, "save", "save_weights", "export", "load_weights")
        withhold(keras.models, "save_model")

    def guard_transformers(module: Any) -> None:
        withhold(module.TFPreTrainedModel, "save_pretrained")
        hooks.wrap(module.TFPreTrainedModel, "push_to_hub")(lambda *_, **__: evidence.withhold("an upload to the Hub"))

    def guard_callbacks(module: Any) -> None:
        hooks.answer(module.PushToHubCallback, "__init__")  # It clones the repository.

    hooks.when_imported("tensorflow", guard_tensorflow)
    for package in KERAS_PACKAGES:
        hooks.when_imported(package, guard_keras)
    hooks.when_imported("transformers.modeling_tf_utils", guard_transformers)
    hooks.when_imported("transformers.keras_callbacks", guard_callbacks)
