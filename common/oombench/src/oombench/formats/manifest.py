"""run.json: what a run was made from. It holds no host name, user name or path."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from oombench.files import write_json
from oombench.formats.definition import Definition
from oombench.formats.record import MANIFEST, SCHEMA
from oombench.formats.secrets import without_secrets


@dataclass
class Options:
    memory_bytes: int | None = None  # the value of --memory
    seed: int = 0  # the value of --seed
    interpreter: str | None = None  # a digest of --python


@dataclass
class Gpu:
    name: str  # as its driver gives it
    memory_bytes: int | None = None  # the card's size


@dataclass
class Hardware:
    cpu: str = ""  # the processor's model
    cores: int = 0  # how many it has
    memory_bytes: int = 0  # the machine's memory
    kernel: str = ""  # its release
    driver: str | None = None  # the release of NVIDIA's driver
    gpus: list[Gpu] = field(default_factory=list)  # the machine's cards


@dataclass
class Provenance(Hardware):
    oombench: str = ""  # its release
    commit: str | None = None  # of the checkout, with each one that the run was resumed at
    started: str = ""  # when the run began


@dataclass
class DataSet:
    name: str  # the data's name, without its folder
    digest: str  # of its content


@dataclass
class Installation:
    """What an environment really had. With --python, it need not be what is locked."""

    python: str = ""  # its release
    packages: dict[str, str] = field(default_factory=dict)  # each package's release
    lock_digest: str | None = None  # of the lock that it was made from
    image_id: str | None = None  # with the docker backend


@dataclass
class AddedCases:
    """Cases that `publish --keep-others` put beside a benchmark's others, from another run."""

    cases: list[str]  # their names
    provenance: Provenance  # of that run
    source_digest: str  # of the code that they ran
    lock_digests: dict[str, str]  # of their locks
    data: DataSet | None  # what they read
    settings: dict[str, Any]  # what --set changed


@dataclass
class BenchmarkEntry:
    definition: Definition  # its benchmark.toml and claims.toml, with every default written out
    source_digest: str = ""  # of its code, and of oomkit's and oomagent's
    lock_digests: dict[str, str] = field(default_factory=dict)  # of its locks
    data: DataSet | None = None  # what it read
    settings: dict[str, Any] = field(default_factory=dict)  # what --set changed
    # the source of the faulty and the cured case
    code: dict[str, str] = field(default_factory=dict)
    # what was installed, by `ENVIRONMENT-DEVICE`
    environments: dict[str, Installation] = field(default_factory=dict)
    # if `publish --keep-others` kept it from another run: that run's
    provenance: Provenance | None = None
    added: list[AddedCases] = field(default_factory=list)  # cases that other runs put into it

    def other_inputs(self, other: "BenchmarkEntry") -> list[str]:
        """What keeps the trials of the two from being repeats of one another."""
        ours, theirs = (
            without_secrets({"runs": entry.definition.what_runs(), "settings": entry.settings})
            for entry in (self, other)
        )
        differs = {
            "its benchmark.toml": ours["runs"] != theirs["runs"],
            "its code or oomkit's": self.source_digest != other.source_digest,
            "its locks": self.lock_digests != other.lock_digests,
            "its data": self.data != other.data,
            "its --set values": ours["settings"] != theirs["settings"],
        }
        return [what for what, is_other in differs.items() if is_other]


@dataclass
class Manifest:
    schema: int = SCHEMA  # the format's version
    profile: str = ""  # the value of --profile
    backend: str = ""  # what started the trials
    finished: bool = True  # whether the run came to its end
    options: Options = field(default_factory=Options)  # other options that the trials depend on
    # when, where and by which release it was run
    provenance: Provenance = field(default_factory=Provenance)
    # what each was made from, by its name
    benchmarks: dict[str, BenchmarkEntry] = field(default_factory=dict)
    # the lines that `oombench watch` printed; empty for a benchmark
    diagnosis: list[str] = field(default_factory=list)
    published: bool = False  # whether `oombench publish` made this copy

    def provenance_of(self, benchmark: str) -> Provenance:
        entry = self.benchmarks.get(benchmark)
        return entry.provenance if entry and entry.provenance else self.provenance

    def origins(self) -> list[tuple[Provenance, list[str]]]:
        """Each provenance with its benchmarks, the run's own first."""
        found = [self.provenance]
        for name in self.benchmarks:
            if self.provenance_of(name) not in found:
                found.append(self.provenance_of(name))
        return [
            (origin, [name for name in self.benchmarks if self.provenance_of(name) == origin])
            for origin in found
        ]

    def to_json(self) -> dict[str, Any]:
        """With every default, so that it means the same whatever a later release's are."""
        return without_secrets(MANIFEST_FORMAT.dump_python(self, mode="json"))

    def save(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self.to_json())


MANIFEST_FORMAT = TypeAdapter(Manifest)
