"""Finds where a section's batch, model and tokenizer are set up in the source, and edits that."""

import ast

from diagnose.fixes.editor import Editor, together
from diagnose.fixes.trainer_code import TrainerCode
from diagnose.jobs.origins import Origins
from diagnose.jobs.program import last_name
from diagnose.jobs.source import Edit
from diagnose.memory.device.shape import CONSTANT
from diagnose.memory.device.trace import LoadedModel, Section, Tokenizing
from diagnose.probe import Case
from diagnose.records.evidence import Site

from ..source_code import call_at, receiver

_RETURN_THE_MODEL = ("from_pretrained", "to", "cuda", "half", "bfloat16", "float", "train", "eval")


class JobCode:
    def __init__(self, case: Case, section: Section) -> None:
        assert case.trace
        self.trace = case.trace
        self.program = program = case.program
        self.editor = Editor(program)
        self.section = section
        self.trainer = TrainerCode(program, section.trainer) if section.trainer else None
        self.settings = section.trainer.arguments if section.trainer else {}
        self.loader = program.construction(section.data.loader) if section.data else None
        if self.trainer and self.trainer.call is None and (loader := self._loader_given_to_fit()):
            self.trainer, self.loader = None, loader  # The library made that trainer, out of the job's reach.
        runs = case.trace.evidence.runs if section.kind == "training" else ()
        self._lightning = next((run.lightning for run in runs if run.site == section.site), None)
        can_accumulate = self._lightning and self._lightning.optimizes_itself
        self._lightning_call = (
            program.construction(self._lightning.built) if self._lightning and can_accumulate else None
        )
        models = [self.trace.models[number] for number in section.models] or self.trace.models
        self.model: LoadedModel | None = max(models, key=lambda each: each.parameters, default=None)
        self.loading = call_at(program, self.model.built.site, "from_pretrained") if self.model else None

    def _loader_given_to_fit(self) -> ast.Call | None:
        program = self.program
        fit = call_at(program, self.section.site, "fit")
        given = program.argument(fit, "train_objectives", 0) or program.argument(fit, "train_dataloader")
        parts = ast.walk(program.resolve(given)) if given else ()
        made = (program.resolve(each) for each in parts if isinstance(each, ast.Name | ast.Call))
        return next((each for each in made if isinstance(each, ast.Call) and "Loader" in program.callee(each)), None)

    @property
    def uses_trl(self) -> bool:
        call = self.trainer.call if self.trainer else None
        return call is not None and (self.program.qualified(call.func) or "").startswith("trl.")

    @property
    def has_own_trainer(self) -> bool:
        """A config's trainer stands for that of its own tool, which takes other arguments."""
        return self.trainer is not None and self.program.job.recipe is None

    def set_arguments(self, **values: object) -> list[Edit]:
        return self.trainer.set(**values) if self.trainer else []

    @property
    def _batch_setting(self) -> str:
        trains = self.section.kind == "training" or self.section.feeds_training
        return f"per_device_{'train' if trains else 'eval'}_batch_size"

    def batch_site(self) -> Site | None:
        if self.trainer:
            return self.trainer.setting_site(self._batch_setting)
        size = self.program.argument(self.loader, "batch_size", 1) or self.loader
        return Origins(self.program).site_of(size) if size else self.section.site

    @property
    def accumulates(self) -> bool:
        return self.trainer is not None or self._lightning_call is not None

    @property
    def training_rows(self) -> int:
        return int(self.settings.get("per_device_train_batch_size", (self.section.shape or CONSTANT).rows))

    def _set_loader_rows(self, rows: int) -> list[Edit]:
        if self.loader and "batch_size" in self.program.keywords(self.loader):
            return self.editor.set_keyword(self.loader, "batch_size", rows)
        size = self.program.argument(self.loader, "batch_size", 1)
        if size and (origin := Origins(self.program).of(size)):
            return self.editor.set_origin(origin, rows)
        return self.editor.replace(size, str(rows)) if size else []

    def set_rows(self, rows: int) -> list[Edit]:
        """A trainer's accumulation goes up to match."""
        if self.trainer is None and self._lightning_call:
            accumulation = self.editor.set_keyword(
                self._lightning_call, "accumulate_grad_batches", self.accumulation_for(rows)
            )
            return together(self._set_loader_rows(rows), accumulation)
        if self.trainer is None:
            return self._set_loader_rows(rows)
        if self.section.kind != "training":
            return self.trainer.set(**{self._batch_setting: rows})
        values = {self._batch_setting: rows, "gradient_accumulation_steps": self.accumulation_for(rows)}
        if self.trainer.is_given("steps_per_generation"):  # As many completions as before keep their groups whole.
            completions = self.settings[self._batch_setting] * self.settings["steps_per_generation"]
            values["steps_per_generation"] = completions // rows
        return self.trainer.set(**values)

    def accumulation_for(self, rows: int) -> int:
        if self._lightning:
            return self.training_rows * self._lightning.accumulation // rows
        return int(self.settings[self._batch_setting] * self.settings["gradient_accumulation_steps"] // rows)

    def checkpointing(self) -> list[Edit]:
        method = self.section.checkpointing_method
        if method is None or self.section.checkpointing:
            return []
        if self.trainer:
            has_old_name = self.trainer.setting("gradient_checkpointing") is not None
            return self.trainer.set(
                **{"gradient_checkpointing" if has_old_name else method.removesuffix("_enable"): True}
            )
        name = self.model_name()
        return self.editor.insert_after(self.loading, f"{name}.{method}()") if name and self.loading else []

    def model_name(self) -> str | None:
        """The variable that the loaded model is assigned to."""
        statement = self.program.statement(self.loading) if self.loading else None
        if isinstance(statement, ast.Assign) and last_name(statement.value) in _RETURN_THE_MODEL:
            return self.program.text(statement.targets[0])
        return None

    def set_dtype(self, dtype: str) -> list[Edit]:
        if self.loading:
            name = "torch_dtype" if "torch_dtype" in self.program.keywords(self.loading) else "dtype"
            given = self.program.argument(self.loading, name)
            if isinstance(given, ast.Attribute) and self.program.qualified(given.value) == "torch":
                return self.editor.replace(given, f"{self.program.text(given.value)}.{dtype}")
            return self.editor.set_keyword(self.loading, name, dtype)
        call = self.trainer.arguments_call if self.trainer and self.uses_trl else None
        if call is None:
            return []
        if options := self.program.argument(call, "model_init_kwargs"):
            return self.editor.set_entry(options, "dtype", dtype)
        quote = self.editor.quote
        return self.editor.add_keyword(call, "model_init_kwargs", f"{{{quote('dtype', call)}: {quote(dtype, call)}}}")

    def train_in_float32(self) -> list[Edit]:
        """Casts the trainable tensors in place, just before the training, when adapters and a new head exist."""
        if self.trainer:
            near = call_at(self.program, self.section.site, "train")
            holder, given = receiver(near), self.trainer.given("model")
            name = f"{holder.id}.model" if isinstance(holder, ast.Name) else given and self.program.text(given)
        else:
            near, name = self.program.construction(self.section.optimizer), self.model_name()
        if near is None or not name:
            return []
        header = f"for trained in (each for each in {name}.parameters() if each.requires_grad):"
        return self.editor.insert_block_before(near, header, "trained.data = trained.data.float()")

    def use_optimizer(self, name: str, in_bitsandbytes: str | None = None) -> list[Edit]:
        """Replaces AdamW: through a Trainer's `optim`, or else with the class of bitsandbytes."""
        optimizer = self.section.optimizer
        if optimizer is None or optimizer.class_name != "AdamW":
            return []
        call = self.program.construction(optimizer)
        if call is None:
            return self.trainer.set(optim=name) if self.trainer else []
        if in_bitsandbytes is None or self.program.keywords(call).keys() & {"fused", "foreach"}:
            return []
        spelling, imports = self.editor.imported("bitsandbytes.optim", in_bitsandbytes, call)
        return imports + self.editor.replace(call.func, spelling)

    def add_lora(self) -> list[Edit]:
        near = self.trainer.call if self.trainer and self.uses_trl else self.loading
        name = self.model_name()
        if near is None or self.model is None or not (self.uses_trl or name):
            return []
        editor, task = self.editor, self.model.task
        options = f"r=16, target_modules={editor.quote('all-linear', near)}"
        options += f", task_type={editor.quote(task, near)}" if task else ""
        if self.uses_trl:
            config, imports = editor.imported("peft", "LoraConfig", near)
            return imports + editor.add_keyword(near, "peft_config", f"{config}({options})")
        (config, wrap), imports = editor.imported_together("peft", ["LoraConfig", "get_peft_model"], near)
        adapting = editor.insert_after(near, f"{name} = {wrap}({name}, {config}({options}))")
        return imports + adapting if adapting else []

    def quantize(self, dtype: str) -> list[Edit]:
        if self.loading is None:
            return []
        editor, call = self.editor, self.loading
        for made in self.program.calls("BitsAndBytesConfig"):  # One that the job makes and then forgets to pass.
            if isinstance(statement := self.program.parent(made), ast.Assign):
                name = last_name(statement.targets[0])
                if self.program.bindings(name, call) and not self.program.uses(statement.targets[0]):
                    return editor.add_keyword(call, "quantization_config", name)
        config, imports = editor.imported("transformers", "BitsAndBytesConfig", call)
        options = f"load_in_4bit=True, bnb_4bit_quant_type={editor.quote('nf4', call)}"
        options += f", bnb_4bit_compute_dtype={editor.quote(dtype, call)}"
        return imports + editor.add_keyword(call, "quantization_config", f"{config}({options})")

    def tokenizer_call(self, tokenizing: Tokenizing) -> ast.Call | None:
        calls = self.program.calls_at(tokenizing.site)
        return next((call for call in calls if "tok" in last_name(call).lower()), calls[0] if len(calls) == 1 else None)

    def untruncated(self) -> list[Tokenizing]:
        """The tokenizer calls without a limit that made the longest rows."""
        longest = max((self.section.shape or (0, 0))[1:])
        return [each for each in self.trace.tokenizing if each.limit is None and each.longest * 4 > longest]

    def truncate(self, length: int, which: list[Tokenizing] | None = None) -> list[Edit]:
        if self.trainer and self.uses_trl and "max_length" in self.settings:
            return self.trainer.set(max_length=length)
        longer = which or [each for each in self.trace.tokenizing if each.longest > length]
        calls = dict.fromkeys(map(self.tokenizer_call, longer))
        options = (("truncation", True), ("max_length", length))
        return together(*(self.editor.set_keyword(call, *option) for call in calls for option in options))

    def pad_coarsely(self, multiple: int) -> list[Edit]:
        built = self.section.trainer.collator if self.section.trainer else None
        given = self.program.argument(self.loader, "collate_fn")
        call = self.program.construction(built) or (self.program.resolve(given) if given else None)
        if self.trainer and self.uses_trl and not self.trainer.given("data_collator"):
            return self.trainer.set(pad_to_multiple_of=multiple)
        if isinstance(call, ast.Call) and self.program.callee(call).startswith("DataCollator"):
            return self.editor.set_keyword(call, "pad_to_multiple_of", multiple)
        tokenizer = self.trainer.given("processing_class") if self.trainer else None
        if self.trainer and tokenizer and built and built.class_name == "DataCollatorWithPadding":
            options = f"{self.program.text(tokenizer)}, pad_to_multiple_of={multiple}"
            return self.trainer.use_collator(built.class_name, options)
        padding = [self.tokenizer_call(each) for each in self.trace.tokenizing]
        padding = [call for call in dict.fromkeys(padding) if self.program.argument(call, "padding")]
        return together(*(self.editor.set_keyword(call, "pad_to_multiple_of", multiple) for call in padding))

    def empty_cache(self) -> list[Edit]:
        return self.trainer.set(torch_empty_cache_steps=1) if self.trainer else []
