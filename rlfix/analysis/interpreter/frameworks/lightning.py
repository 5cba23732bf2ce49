"""PyTorch Lightning: `Trainer.fit` moves the module and its batches, calls its hooks, and differentiates its loss."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rlfix.analysis.interpreter.frameworks.contract import (
    Contract,
    backward,
    batch_of,
    chosen_place,
    device_of,
    differentiate,
    hook,
    inert,
    on,
    overrides,
    repeatedly,
    unknown_batch,
)
from rlfix.analysis.interpreter.language import objects
from rlfix.analysis.interpreter.library import layers, training
from rlfix.analysis.interpreter.state.exposure import expose, forget_devices, reach_of
from rlfix.analysis.interpreter.state.machine import Machine
from rlfix.analysis.model.arguments import Arguments
from rlfix.analysis.model.values import (
    LIGHTNING_MODULE,
    NONE,
    NUMBER,
    OTHER,
    OWN_DEVICE,
    UNKNOWN,
    Const,
    Device,
    Instance,
    Seq,
    Table,
    Value,
    exactly,
    options,
    parts_of,
)

_TRAINER, _DATA_MODULE = "lightning.Trainer", "lightning.LightningDataModule"
_OPTIMIZERS, _CALLBACKS, _HYPERPARAMETERS = "<optimizers>", "<callbacks>", "<hyperparameters>"
_OWN_TRANSFER = ("transfer_batch_to_device", "on_before_batch_transfer", "on_after_batch_transfer")
_OWN_STEP = ("optimizer_step", "optimizer_zero_grad")


@dataclass
class _Fit:
    machine: Machine
    module: Instance
    device: Value
    data: Value = NONE
    callbacks: Sequence[Value] = ()

    def tell(self, name: str, *given: Value) -> None:
        for callback in self.callbacks:
            hook(self.machine, callback, name, _its_trainer(self.machine, self.module), self.module, *given)
        hook(self.machine, self.module, name, *given)

    def set_up(self, stage: str) -> None:
        for owner in (self.data, self.module):
            hook(self.machine, owner, "prepare_data")
            hook(self.machine, owner, "setup", Const(stage))
        hook(self.machine, self.module, "configure_model")
        on(self.machine, self.module, "to", self.device)
        self.module.slots[OWN_DEVICE] = self.device

    def loader(self, given: Value | None, name: str) -> Value:
        return given or hook(self.machine, self.data if self.data != NONE else self.module, name)

    def batch(self, loader: Value) -> Value:
        if any(overrides(owner, name) for owner in (self.data, self.module) for name in _OWN_TRANSFER):
            return unknown_batch(self.machine, Device(None))
        return batch_of(self.machine, loader, self.device)

    def fit(self, training_loader: Value | None = None, validation_loader: Value | None = None) -> None:
        self.set_up("fit")
        configured = hook(self.machine, self.module, "configure_optimizers")
        self.machine.put(self.module, _OPTIMIZERS, exactly("list", _optimizers_in(configured)))
        self.tell("on_fit_start")
        loaders = self.loader(training_loader, "train_dataloader"), self.loader(validation_loader, "val_dataloader")
        self.tell("on_train_start")
        repeatedly(self.machine, partial(self._epoch, *loaders))
        self.tell("on_train_end")
        self.tell("on_fit_end")

    def _epoch(self, training_loader: Value, validation_loader: Value) -> None:
        self.tell("on_train_epoch_start")
        repeatedly(self.machine, partial(self._step, training_loader))
        self.evaluate("validation", validation_loader)
        self.tell("on_train_epoch_end")

    def _step(self, loader: Value) -> None:
        batch = self.batch(loader)
        self.tell("on_train_batch_start", batch, NUMBER)
        output = hook(self.machine, self.module, "training_step", batch, NUMBER)
        if self._optimizes_automatically():
            self._optimize(output)
        self.tell("on_train_batch_end", self.machine.node("unknown", kind="unknown"), batch, NUMBER)

    def _optimizes_automatically(self) -> bool:
        name = "automatic_optimization"
        is_set = name in self.module.slots or objects.member(self.module.cls, name)
        return not is_set or self.machine.attribute(self.module, name) == Const(True)

    def _optimize(self, output: Value) -> None:
        given = (x.slots.get(Const("loss"), UNKNOWN) if isinstance(x, Table) else x for x in options(output))
        loss = next((x for x in given if x != NONE), None)  # None skips the batch
        held = self.module.slots[_OPTIMIZERS]
        optimizers = held.items if isinstance(held, Seq) else ()
        if loss is None:
            return
        if len(optimizers) != 1 or any(overrides(self.module, name) for name in _OWN_STEP):
            expose(self.machine, "call", [self.module, loss], changes=False)
            self.machine.gap("gradients")
            optimizers = ()
        for optimizer in optimizers:
            self.tell("on_before_zero_grad", optimizer)
            on(self.machine, optimizer, "zero_grad")
        self.tell("on_before_backward", loss)
        if overrides(self.module, "backward"):
            hook(self.machine, self.module, "backward", loss)
        else:
            differentiate(self.machine, loss)
        self.tell("on_after_backward")
        for optimizer in optimizers:
            self.tell("on_before_optimizer_step", optimizer)
            on(self.machine, optimizer, "step")

    def evaluate(self, stage: str, loader: Value) -> None:
        if not overrides(self.module, f"{stage}_step"):
            return
        # Whether gradients are off is a setting, and a hook may switch them on.
        with self.machine.setting(grad_enabled=False):
            self.tell(f"on_{stage}_start")
            self.tell(f"on_{stage}_epoch_start")
            repeatedly(self.machine, partial(self._evaluation_step, stage, loader))
            self.tell(f"on_{stage}_epoch_end")
            self.tell(f"on_{stage}_end")
            on(self.machine, self.module, "train")  # whatever mode a hook has set

    def _evaluation_step(self, stage: str, loader: Value) -> None:
        batch = self.batch(loader)
        output = hook(self.machine, self.module, f"{stage}_step", batch, NUMBER)
        self.tell(f"on_{stage}_batch_end", output, batch, NUMBER)


def _optimizers_in(configured: Value) -> Iterator[Value]:
    """It is one optimizer, a dict with one, a list of either, or a list of optimizers beside one of schedulers."""
    if isinstance(configured, Table):
        yield configured.slots.get(Const("optimizer"), UNKNOWN)
    elif isinstance(configured, Seq):
        has_schedulers = bool(configured.items) and isinstance(configured.items[0], Seq)
        for part in configured.items[:1] if has_schedulers else configured.items:
            yield from _optimizers_in(part)
    elif configured != NONE:
        yield configured


def _trainer(machine: Machine, trainer: Instance, arguments: Arguments) -> Value:
    trainer.slots[OWN_DEVICE] = Device(chosen_place(machine, arguments, "accelerator"))
    given = arguments.named.get("callbacks", NONE)
    trainer.slots[_CALLBACKS] = exactly("list", parts_of(given) if isinstance(given, Seq) else [given])
    return NONE


def _run(stage: str, machine: Machine, trainer: Instance, arguments: Arguments) -> Value:
    module, callbacks = arguments.get(0, "model"), trainer.slots.get(_CALLBACKS)
    if not isinstance(module, Instance) or module.kind != LIGHTNING_MODULE:
        expose(machine, "call", arguments.all)
        return machine.opaque(arguments.all)
    given = arguments.get(1, "train_dataloaders", "dataloaders")
    is_data = isinstance(given, Instance) and given.kind == _DATA_MODULE
    data = given if given and is_data else arguments.named.get("datamodule", NONE)
    known = [x for x in callbacks.items if isinstance(x, Instance)] if isinstance(callbacks, Seq) else []
    run = _Fit(machine, module, device_of(machine, trainer), data, known)
    if stage == "fit":
        run.fit(None if is_data else given, arguments.get(2, "val_dataloaders"))
    else:
        run.set_up(stage)
        hooks, loader = ("validation", "val_dataloader") if stage == "validate" else (stage, f"{stage}_dataloader")
        run.evaluate(hooks, run.loader(None if is_data else given, loader))
    forget_devices(machine, reach_of([module]).held)  # the trainer ends by moving it back
    module.slots[OWN_DEVICE] = Device(None)
    return machine.opaque([]) if stage == "predict" else OTHER


def _fit_with_defaults(machine: Machine, module: Instance) -> None:
    _Fit(machine, module, Device("gpu" if machine.supposes_a_gpu() else None)).fit()


def _construct(machine: Machine, module: Instance, arguments: Arguments) -> Value:
    layers.construct(machine, module, Arguments())
    return NONE


def _save_hyperparameters(machine: Machine, owner: Instance, arguments: Arguments) -> Value:
    """It reads the arguments of the constructor that calls it, unless it is given a table of its own."""
    constructor, table = machine.frame.function, Table()
    if constructor and all(isinstance(given, Const) for given in arguments.positional):
        names = [x.arg for x in ast.walk(constructor.node.args) if isinstance(x, ast.arg)]
        table.slots = {Const(name): machine.frame.scope.slots.get(name, UNKNOWN) for name in names}
    machine.put(owner, _HYPERPARAMETERS, table if table.slots else arguments.first)
    return NONE


def _optimizers(machine: Machine, module: Instance, arguments: Arguments) -> Value:
    held = module.slots.get(_OPTIMIZERS)
    found = held.items if isinstance(held, Seq) else ()
    if not found or not all(isinstance(x, Instance) and training.is_optimizer(x.kind) for x in found):
        return machine.opaque([module, *found])
    return found[0] if len(found) == 1 else exactly("list", found)


def _toggle(machine: Machine, module: Instance, arguments: Arguments) -> Value:
    """It freezes the parameters of the other optimizers for a while."""
    on(machine, module, "requires_grad_", Const(False))
    return OTHER


def _hyperparameters(machine: Machine, owner: Instance) -> Value:
    return owner.slots.get(_HYPERPARAMETERS, UNKNOWN)


def _its_device(machine: Machine, module: Instance) -> Value:
    is_being_made = machine.frame.function is not None and machine.frame.function.name == "__init__"
    return Device("cpu") if is_being_made else device_of(machine, module)


def _its_trainer(machine: Machine, module: Instance) -> Instance:
    trainer = Instance(_TRAINER)
    trainer.slots.update(model=module, lightning_module=module, optimizers=module.slots.get(_OPTIMIZERS, UNKNOWN))
    return trainer


CONTRACT = Contract(
    methods={
        _TRAINER: {"__init__": _trainer, **{x: partial(_run, x) for x in ("fit", "validate", "test", "predict")}},
        _DATA_MODULE: {"__init__": inert, "save_hyperparameters": _save_hyperparameters},
        LIGHTNING_MODULE: {
            "__init__": _construct,
            "save_hyperparameters": _save_hyperparameters,
            "manual_backward": backward,
            "optimizers": _optimizers,
            **dict.fromkeys(("toggle_optimizer", "toggled_optimizer", "freeze"), _toggle),
            **dict.fromkeys(("log", "log_dict", "print", "clip_gradients", "untoggle_optimizer"), inert),
        },
    },
    attributes={
        _DATA_MODULE: {"hparams": _hyperparameters},
        LIGHTNING_MODULE: {
            "device": _its_device,
            "hparams": _hyperparameters,
            "trainer": _its_trainer,
            **dict.fromkeys(("global_step", "current_epoch", "global_rank"), lambda machine, module: NUMBER),
        },
    },
    drivers={(LIGHTNING_MODULE, "training_step"): _fit_with_defaults},
)
