"""Where each script comes from, how it is launched, and the two faults that are planted in it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.outside import data


@dataclass(frozen=True)
class Edit:
    file: str  # From the folder in which the script is launched.
    old: str
    new: str

    def apply(self, folder: Path) -> None:
        text = (folder / self.file).read_text()
        if (count := text.count(self.old)) != 1:
            raise ValueError(f"{self.old!r} stands {count} times in {self.file}. Is it of the listed commit?")
        (folder / self.file).write_text(text.replace(self.old, self.new))


@dataclass(frozen=True)
class Plant:
    probe: str  # The one that should report it.
    fault: str
    edits: tuple[Edit, ...] = ()
    arguments: str = ""  # For the script. They follow its own, and so replace them.
    options: str = ""  # For `diagnose check`, likewise.


@dataclass(frozen=True)
class Script:
    name: str  # Also that of its folder, which stands for the repository's root.
    repository: str
    commit: str
    paths: tuple[str, ...]  # The script, and then the files and folders that it needs.
    command: str  # What follows `diagnose check` and its options.
    launched_in: str = "."
    write_data: Callable[[Path], None] | None = None  # Gets the folder in which the script is launched.
    options: str = ""
    packages: tuple[str, ...] = ()
    plants: tuple[Plant, ...] = ()


MACHINE = "--device l4 --ram 16GiB"
PYTORCH = "pytorch/examples", "77f55b912142e11fcfdf5b530231fb9c52f181e8"
LIGHTNING = "Lightning-AI/pytorch-lightning", "7f0c3436cd3f6ad3753125672024fc415cbcb414"
SENTENCES = "huggingface/sentence-transformers", "cad211983f36ce458e9b3360f3e11b29fc54cbd8"
TRL = "huggingface/trl", "f2cd57710ae345ea6428ae95363267fcf38a3dc8"
DIFFUSERS = "huggingface/diffusers", "58eb52c0803ea9af3abec60841c2a093bdf1f951"

MAIN = (
    Script(
        "word_model",
        *PYTORCH,
        ("word_language_model/main.py", "word_language_model/data.py", "word_language_model/model.py"),
        "-- python main.py --data corpus --accel --epochs 6",
        launched_in="word_language_model",
        write_data=data.corpus,
        plants=(
            Plant("eval", "dropout-stays-on", (Edit("main.py", "model.eval()\n    total_loss", "total_loss"),)),
            Plant(
                "host_memory",
                "outputs-kept",
                (
                    Edit("main.py", "def train():", "def train():\n    kept = []"),
                    Edit("main.py", "loss.backward()", "loss.backward()\n        kept.append(output.detach().cpu())"),
                ),
            ),
        ),
    ),
    Script(
        "mnist",
        *PYTORCH,
        ("mnist/main.py",),
        "-- python main.py --save-model",
        launched_in="mnist",
        write_data=data.digits("../data"),
        packages=("torchvision",),
        plants=(
            Plant("data", "tested-on-training-rows", (Edit("main.py", "train=False", "train=True"),)),
            Plant(
                "host_memory",
                "batch-beyond-ram",
                arguments="--no-accel --batch-size 20000",
                options="--device cpu --ram 6GiB",
            ),
        ),
    ),
    Script(
        "llama2c",
        "karpathy/llama2.c",
        "350e04fe35433e6d2941dce5a1f53308f87058eb",
        ("train.py", "configurator.py", "export.py", "model.py", "tinystories.py", "tokenizer.py"),
        "-- torchrun --standalone --nproc_per_node=2 train.py --batch_size=16 --eval_iters=10",
        write_data=data.token_shards,
        packages=("requests", "sentencepiece"),
        plants=(
            Plant(
                "optimization",
                "gradients-never-cleared",
                (Edit("train.py", "optimizer.zero_grad(", "# optimizer.zero_grad("),),
            ),
            Plant("labels", "ids-of-another-tokenizer", arguments="--vocab_source=custom --vocab_size=4096"),
        ),
    ),
    Script(
        "lightning_cli",
        *LIGHTNING,
        ("examples/pytorch/basics/backbone_image_classifier.py",),
        "-- python backbone_image_classifier.py --trainer.max_epochs=5",
        launched_in="examples/pytorch/basics",
        write_data=data.digits("../../Datasets", "data"),  # Lightning's wrapper looks in the second as well.
        packages=("lightning", "jsonargparse[signatures]", "torchvision"),
        plants=(
            Plant(
                "labels",
                "softmax-before-loss",
                (Edit("backbone_image_classifier.py", "relu(self.l2(x))", "softmax(self.l2(x), dim=1)"),),
            ),
            Plant("eval", "validation-never-due", arguments="--trainer.check_val_every_n_epoch=10"),
        ),
    ),
    Script(
        "vit",
        "bwconrad/vit-finetune",
        "b86fe55459915c17fbdd3042e3f1c9c2362319d0",
        ("main.py", "src", "configs/full/cifar10.yaml"),
        "-- python main.py fit --config configs/full/cifar10.yaml --model.model_name vit-b16-224 "
        "--model.warmup_steps 20 --data.dataset custom --data.root images --data.num_classes 6 --data.batch_size 8 "
        "--trainer.max_steps 300 --trainer.val_check_interval 50",
        write_data=data.image_classes,
        packages=("pytorch-lightning", "jsonargparse[signatures]", "torchvision"),
        plants=(
            Plant(
                "eval",
                "monitor-never-logged",
                (Edit("configs/full/cifar10.yaml", "monitor: val_acc", "monitor: val_accuracy"),),
            ),
            Plant("device_memory", "batch-too-large", arguments="--data.batch_size 512"),
        ),
    ),
    Script(
        "hydra_template",
        "ashleve/lightning-hydra-template",
        "bddbc24b82ab6ccfa6243e815a49dc5bfe8d4144",
        ("src/train.py", "src", "configs", ".project-root"),
        # Its test stage loads a checkpoint that holds a pickled module, which torch no longer does by default.
        "-- python -m src.train trainer=gpu test=False data.train_val_test_split=[3000,500,500]",
        write_data=data.digits("data", rows=(3500, 500)),
        packages=("lightning", "hydra-core", "hydra-colorlog", "rootutils", "torchvision"),
        plants=(
            Plant("eval", "worst-checkpoint-kept", arguments="callbacks.model_checkpoint.mode=min"),
            Plant("labels", "too-few-outputs", (Edit("configs/model/mnist.yaml", "size: 10", "size: 9"),)),
        ),
    ),
    Script(
        "embeddings",
        *SENTENCES,
        ("examples/sentence_transformer/training/nli/training_nli_v2.py",),
        "-- python training_nli_v2.py sentence-transformers/all-MiniLM-L6-v2",
        launched_in="examples/sentence_transformer/training/nli",
        write_data=data.triplets_and_similarities,
        options="--substitute sentence-transformers/all-nli=triplets "
        "--substitute sentence-transformers/stsb=similarities",
        packages=("sentence-transformers",),
        plants=(
            Plant(
                "device_memory",
                "many-in-batch-negatives",
                (Edit("training_nli_v2.py", "size = 128", "size = 4096"),),
                options="--device t4",
            ),
            Plant("setup", "old-name", (Edit("training_nli_v2.py", "eval_strategy=", "evaluation_strategy="),)),
        ),
    ),
    Script(
        "dpo",
        "shibing624/MedicalGPT",
        "2f1008cfa49cbba69ff6f138c3b5e2fb0646bdc7",
        ("training/dpo_training.py", "training/template.py", "training/tool_utils.py"),
        f"-- python training/dpo_training.py --model_name_or_path {data.CHAT_MODEL} --do_train --do_eval "
        "--train_file_dir dialogues/train --validation_file_dir dialogues/test --preprocessing_num_workers 1 "
        "--target_modules all --torch_dtype bfloat16 --bf16 True --fp16 False --max_steps 100 --warmup_steps 10 "
        "--eval_steps 20 --output_dir out",
        write_data=data.dialogues,
        packages=("loguru", "tensorboard"),
        plants=(
            Plant("optimization", "warm-up-outlasts-run", arguments="--warmup_steps 1000"),
            Plant("data", "validated-on-training-rows", arguments="--validation_file_dir dialogues/train"),
        ),
    ),
    Script(
        "kto",
        *TRL,
        ("examples/scripts/kto.py",),
        f"-- accelerate launch --num_processes 1 --mixed_precision bf16 kto.py --model_name_or_path {data.CHAT_MODEL} "
        "--dataset_name feedback --per_device_train_batch_size 4 --eval_strategy epoch --output_dir out",
        launched_in="examples/scripts",
        write_data=data.feedback,
        plants=(
            Plant("setup", "old-name", (Edit("kto.py", "processing_class=", "tokenizer="),)),
            Plant(
                "checkpoint",
                "saved-before-training",
                (
                    Edit("kto.py", "trainer.train()", "pass"),
                    Edit("kto.py", "if training_args.push", "trainer.train()\n    if training_args.push"),
                ),
                arguments="--save_strategy no",
            ),
        ),
    ),
    Script(
        "reward",
        *TRL,
        ("examples/scripts/reward_modeling.py",),
        f"-- python reward_modeling.py --model_name_or_path {data.CHAT_MODEL} --dataset_name preferences "
        "--use_peft --lora_task_type SEQ_CLS --eval_strategy epoch --output_dir out",
        launched_in="examples/scripts",
        write_data=data.preferences,
        plants=(
            Plant("labels", "new-head-frozen", arguments="--lora_task_type FEATURE_EXTRACTION"),
            Plant("labels", "most-rows-filtered-out", arguments="--max_length 48"),
        ),
    ),
    Script(
        "grpo",
        "ludolara/ds2d",
        "3b5ef24fd6a40791a9b2a3fe07d269355e92468a",
        ("src/grpo/test_train_grpo.py",),
        "-- python test_train_grpo.py",
        launched_in="src/grpo",
        write_data=data.prompts_and_model,
        options="--substitute trl-lib/tldr=prompts --substitute models/Llama-3.1-8B-Instruct=small-model",
        plants=(
            Plant(
                "setup",
                "removed-argument",
                (Edit("test_train_grpo.py", "steps=2", "steps=2, max_prompt_length=512"),),
            ),
            Plant(
                "device_memory",
                "many-long-completions",
                (
                    Edit(
                        "test_train_grpo.py",
                        "steps=2",
                        "steps=2, per_device_train_batch_size=256, max_completion_length=2048",
                    ),
                ),
            ),
        ),
    ),
    Script(
        "ddpm",
        *DIFFUSERS,
        ("examples/unconditional_image_generation/train_unconditional.py",),
        "run.sh",
        write_data=data.pictures_and_shell_script,
        packages=("diffusers", "tensorboard", "torchvision"),
        plants=(
            Plant(
                "optimization",
                "schedule-never-stepped",
                (Edit("examples/unconditional_image_generation/train_unconditional.py", "lr_scheduler.step()", ""),),
            ),
            Plant(
                "checkpoint",
                "nothing-to-resume",
                (Edit("run.sh", "--num_epochs", "--resume_from_checkpoint checkpoint-200 --num_epochs"),),
            ),
        ),
    ),
    Script(
        "timm",
        "huggingface/pytorch-image-models",
        "aa4b5850c1543fa488abf260f18390eda46cf85d",
        ("train.py", "distributed_train.sh"),
        "distributed_train.sh -- 2 --data-dir images --model resnet18 --num-classes 6 --img-size 64 --batch-size 16 "
        "--epochs 20 --warmup-epochs 2 --workers 2 --amp",
        write_data=data.image_classes,
        packages=("timm", "torchvision"),
        plants=(
            Plant("labels", "too-few-outputs", arguments="--num-classes 5"),
            Plant(
                "optimization", "never-reshuffled", (Edit("train.py", "_set_loader_epoch(loader_train, epoch)", ""),)
            ),
        ),
    ),
    Script(
        "tasnet",
        "kaituoxu/Conv-TasNet",
        "0d9d9dcd8037b396fd029000af58cda6b7663b11",
        ("src/train.py", "src"),
        "-- python src/train.py --train_dir mixtures/train --valid_dir mixtures/valid --segment 2 --batch_size 2 "
        "--shuffle 1 --R 2 --X 4 --epochs 10 --num_workers 2",
        write_data=data.mixtures,
        packages=("librosa",),
        plants=(
            Plant("device_memory", "batch-too-large", arguments="--batch_size 128", options="--memory 6GiB"),
            Plant("checkpoint", "save-crashes", (Edit("src/train.py", "torch.nn.DataParallel(model)", "model"),)),
        ),
    ),
    Script(
        "ppo",
        "vwxyzjn/cleanrl",
        "fe8d8a03c41a7ef5b523e2e354bd01c363e786bb",
        ("cleanrl/ppo.py",),
        "-- python ppo.py --total-timesteps 50000",
        launched_in="cleanrl",
        packages=("gymnasium", "tensorboard", "tyro"),
        plants=(
            Plant(
                "optimization",
                "clipped-after-step",
                (
                    Edit("ppo.py", "optimizer.step()", ""),
                    Edit("ppo.py", "nn.utils.clip", f"optimizer.step()\n{' ' * 16}nn.utils.clip"),
                ),
            ),
            Plant("labels", "critic-detached", (Edit("ppo.py", "newvalue.view(", "newvalue.detach().view("),)),
        ),
    ),
)

# These are checked once, when the others need no more mending.
LAST = (
    Script(
        "makemore",
        "karpathy/makemore",
        "988aa59e4d8fefa526d06f3b453ad116258398d4",
        ("makemore.py",),
        "-- python makemore.py --input-file words.txt --device cuda --max-steps 2001",
        write_data=data.word_list,
        packages=("tensorboard",),
    ),
    Script(
        "toy_ddp",
        "rasbt/LLMs-from-scratch",
        "28c65cdfbc3338e2e040016eea4b7fdf556e4d57",
        ("appendix-A/01_main-chapter-code/DDP-script-torchrun.py",),
        "-- torchrun --nproc_per_node=2 DDP-script-torchrun.py",
        launched_in="appendix-A/01_main-chapter-code",
    ),
    Script(
        "fabric",
        *LIGHTNING,
        ("examples/fabric/image_classifier/train_fabric.py",),
        "-- python train_fabric.py --save-model",
        launched_in="examples/fabric/image_classifier",
        write_data=data.digits("../../../Datasets", rows=(3500, 500)),
        packages=("lightning", "torchvision"),
    ),
    Script(
        "cross_encoder",
        *SENTENCES,
        ("examples/cross_encoder/training/sts/training_stsbenchmark.py",),
        "-- python training_stsbenchmark.py",
        launched_in="examples/cross_encoder/training/sts",
        write_data=data.similarities_and_encoder,
        options="--substitute sentence-transformers/stsb=similarities "
        "--substitute distilbert/distilroberta-base=small-model",
        packages=("sentence-transformers",),
    ),
    Script(
        "text_to_image",
        *DIFFUSERS,
        ("examples/text_to_image/train_text_to_image.py",),
        "-- accelerate launch --num_processes 1 --mixed_precision fp16 train_text_to_image.py "
        "--pretrained_model_name_or_path pipeline --train_data_dir pictures --resolution 32 --train_batch_size 4 "
        "--max_train_steps 200 --lr_warmup_steps 0 --output_dir out",
        launched_in="examples/text_to_image",
        write_data=data.captions_and_pipeline,
        packages=("diffusers", "tensorboard", "torchvision"),
    ),
)
