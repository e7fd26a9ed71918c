"""What every defense declares."""

from typing import ClassVar, Literal

from fuaudit.schema import Options

Stage = Literal["outputs", "training", "release", "client"]
"""Where it acts: on what is served, in training, on an update or a released model, or in how a
client makes up its update."""


class Defense(Options):
    """Its fields are its arguments, in order."""

    name: ClassVar[str]
    summary: ClassVar[str]
    stage: ClassVar[Stage]

    def __str__(self) -> str:
        values = [f"{value:g}" for _, value in self if value is not None]
        return f"{self.name}:{','.join(values)}" if values else self.name

    @classmethod
    def usage(cls) -> str:
        fields = ((name.upper(), field) for name, field in cls.model_fields.items())
        words = "".join(f",{k}" if field.is_required() else f"[,{k}]" for k, field in fields)
        return cls.name + words.replace(",", ":", 1)
