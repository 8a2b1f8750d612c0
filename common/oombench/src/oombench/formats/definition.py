"""A benchmark's definition: the shape of benchmark.toml and claims.toml."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    model_validator,
)

from oombench.errors import unknown
from oomkit.sizes import GIB, parse_size

MAX_REPEAT = 10_000
# An allowance, not a measurement: a context, loaded kernels and pinned buffers are host memory.
CUDA_HOST_BYTES = 4 * GIB
JUDGING = ("claims", "figures", "charts")  # what claims.toml may hold
STORED = "stored"  # the context in which a run's own definitions are validated
# Release 0.1.0 stored no value that equalled its default. Every other default was empty.
DEFAULTS_OF_0_1_0: dict[str, dict[str, Any]] = {
    "Environment": {"python": "3.11"},
    "Case": {"role": "measure", "devices": ["cpu", "gpu"], "min_gpus": 1},
    "Profile": {"timeout_s": 600, "repeat": 1},
    "Claim": {"devices": ["cpu", "gpu"]},
    "Figure": {"unit": "ratio"},
}
RESERVED_PARAMS = ("device", "seed", "data", "prepared", "scratch")

Device = Literal["cpu", "gpu"]
Size = Annotated[int, BeforeValidator(parse_size)]
# Names become folder names and image tags.
Name = Annotated[str, Field(pattern=r"^[a-z0-9]+([._-][a-z0-9]+)*$", max_length=64)]
Target = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]  # module:function
Packages = Annotated[str, Field(pattern=r"^(\w[\w.-]*/)?\w[\w.-]*$")]  # [BENCHMARK/]ENVIRONMENT
Repeat = Annotated[int, Field(ge=1, le=MAX_REPEAT)]
Seconds = Annotated[float, Field(gt=0)]
Params = dict[str, JsonValue]
ChartKind = Literal[
    # the first repeat's memory over time, with the limit and a cross at the OOM; on a GPU, device
    # memory too
    "memory",
    # the first repeat's `columns` against the step: `host_bytes`, `threads`, `processes`,
    # `open_files`, `shm_bytes`, or values given to `step()`. A finished trial's last reading is
    # left out, as it catches the exit.
    "steps",
    # the median of `y` and its interval, for each case or each `x`; hatched if a trial did not
    # finish
    "bars",
    "scatter",  # a point at `x` and `y` for each case, or for each row of `table`
    "lines",  # the mean `y` of the rows of `table` with the same `x`, in a band for its interval
    "heatmap",  # the mean `value` of the rows of `table` at each `x` and `y`, ± its interval
    # cases by `columns`, which may also be `outcome` and `summary`; with several environments, case
    # by environment; with `table`, the first repeat's rows
    "table",
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any, info: ValidationInfo) -> Any:
        if not isinstance(values, dict):
            return values
        if info.context == STORED:  # A later release may have added keys.
            known = {key: value for key, value in values.items() if key in cls.model_fields}
            return DEFAULTS_OF_0_1_0.get(cls.__name__, {}) | known
        for key in values.keys() - cls.model_fields.keys():
            raise ValueError(unknown("key", key, cls.model_fields))
        return values


class Environment(_Section):
    """Its packages are pyproject.toml's extras NAME and NAME-cuda, pinned in locks/."""

    title: str  # as the report shows it
    # `[BENCHMARK/]ENVIRONMENT`, whose packages and locks it shares; give both the same `python`
    packages: Packages | None = None
    python: Annotated[str, Field(pattern=r"^3\.\d+$")] = "3.11"  # its version
    module: str | None = None  # what an interpreter given with --python must have
    version: str | None = None  # how that module's release must start
    # in place of `version`: the oldest release that will do
    oldest: Annotated[str, Field(pattern=r"^\d+(\.\d+)*$")] | None = None
    unavailable: str | None = None  # why it can't be installed; its trials are skipped
    # why its CUDA variant can't be installed; its GPU trials are skipped
    gpu_unavailable: str | None = None
    cuda: int | None = None  # major CUDA version of the CUDA lock, for the driver check
    params: Params = {}  # for this environment
    variables: dict[str, str] = {}  # environment variables for its trials


class Case(_Section):
    summary: str  # what it does, in a line
    run: Target | None = None  # `module:function`; give this, `command` or `predicts`
    command: list[str] | None = None  # a list of arguments, in which `{python}` is the interpreter
    # Metrics, each with the cases for which it is to be predicted. They run as `fit`'s dry run,
    # with `settings.dry_run` true. The report shows each prediction beside its measurement, from
    # the table `predicted`, which no rule can read.
    predicts: dict[str, list[Name]] = {}
    # what it is to the benchmark
    role: Literal["fault", "remedy", "control", "measure"] = "measure"
    environments: list[Name] | None = None  # where it runs; default: all
    devices: list[Device] = ["cpu", "gpu"]  # where it runs
    min_gpus: int = 1  # the cards that it needs on a GPU
    # repeat it as the profile says, and pair GPU against CPU by its metric `train_s`
    timed: bool = False
    shm: Size | None = None  # size of /dev/shm; default: the memory limit
    params: Params = {}  # for this case
    variables: dict[str, str] = {}  # environment variables for its trials

    @model_validator(mode="after")
    def _one_way_to_start(self) -> Self:
        if sum(map(bool, (self.run, self.command, self.predicts))) != 1:
            raise ValueError('give either run = "module:function" or command = [...], or predicts')
        return self

    @property
    def arguments(self) -> list[str]:
        """What starts its trial."""
        if self.predicts:
            return ["{python}", "-m", "oomagent.dryrun.trials"]
        return self.command or ["{python}", "-m", "oomkit.launch", str(self.run)]


class OnGpu(_Section):
    """What a profile or an override changes for GPU trials."""

    # the limit on host memory; default: the CPU's limit, and 4 GiB for CUDA. In a profile, it never
    # gives a case less than its limit on the CPU.
    memory: Size | None = None
    card: Size | None = None  # on a smaller card the trial is skipped
    # in place of that on the CPU. A profile's also replaces an override's plain one.
    timeout_s: Seconds | None = None
    environments: list[Name] | None = None  # in place of those on the CPU
    # merged after those for the CPU. `prepare` doesn't see them, and a timed case is paired with
    # the CPU only if its parameters are equal on both.
    params: Params = {}


class Override(_Section):
    """What a profile changes for one case."""

    memory: Size | None = None  # the limit on host memory
    timeout_s: Seconds | None = None  # for each trial
    repeat: Repeat | None = None  # how often it runs, even if it is not timed
    environments: list[Name] | None = None  # where it runs
    params: Params = {}  # merged after the case's own
    gpu: OnGpu = OnGpu()  # what changes for its GPU trials


class Profile(_Section):
    memory: Size  # the limit on host memory
    timeout_s: Seconds = 600  # for each trial
    repeat: Repeat = 1  # how often a timed case runs
    cases: list[Name] | None = None  # what it runs; default: those of `parts`, or else all
    # in place of `cases`: numbered lists, such as `{ 1 = ["fault", "cure"], 2 = ["speed"] }`. Parts
    # run in order, across benchmarks, and --part chooses among them. Keep a claim's cases in one
    # part. Without this key, all is in part 1.
    parts: dict[Annotated[int, Field(ge=1)], list[Name]] = {}
    # the cases that `--device both` also runs on the CPU; default: all
    on_both: list[Name] | None = None
    environments: list[Name] | None = None  # where it runs; default: all
    download: Name | None = None  # the data when --data gives none
    note: str = ""  # what this profile cuts; shown in the report
    params: Params = {}  # for this profile
    gpu: OnGpu = OnGpu()  # what changes for GPU trials
    overrides: dict[Name, Override] = {}  # what changes for one case, by its name

    @property
    def listed_cases(self) -> list[str]:
        """Empty where it runs them all."""
        return self.cases or [case for cases in self.parts.values() for case in cases]

    def part_of(self, case: str) -> int:
        return next((number for number, cases in self.parts.items() if case in cases), 1)

    def memory_of(self, case: str, device: str) -> int:
        override = self.overrides.get(case)
        on_cpu = (override and override.memory) or self.memory
        if device != "gpu":
            return on_cpu
        on_gpu = max(self.gpu.memory or on_cpu + CUDA_HOST_BYTES, on_cpu)
        return (override and override.gpu.memory) or on_gpu


class Download(_Section):
    url: str  # where the file is
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # its digest
    credit: str  # who made it


class Claim(_Section):
    """`control` and `holds` are Jinja expressions, and `evidence` is a Jinja template."""

    text: str  # the advice as people give it; backticks mark code, and nothing else is markup
    holds: str  # an expression: true gives the verdict `holds`, and false `fails`
    evidence: str  # a template for the figures behind the verdict
    control: str | None = None  # an expression that must be true, or the verdict is `inconclusive`
    environments: list[Name] | None = None  # where it applies; default: all
    # each of these with records gets a verdict; with `["gpu"]`, it is `not_measured` without a card
    devices: list[Device] = ["cpu", "gpu"]
    gpu_only: list[Name] = []  # the environments in which only GPU records can decide it
    # which memory it is about on a GPU: a case that ran out of the other makes it inconclusive.
    # Default: `device` with `devices = ["gpu"]`, or else either.
    memory: Literal["device", "host"] | None = None
    cpu_note: str = ""  # what stands in for the GPU in a verdict from CPU records
    if_holds: str = ""  # what to do if it holds, in a sentence
    if_fails: str = ""  # what to do if it fails
    # the diagnoses for which `watch` recommends `if_holds`: `main-process`, `worker`, `threads`,
    # `processes`, `open-files`, `shm`, `device`, `spike` (died without a leak) or `steps` (grows
    # step by step). The claim must be published, and have held on the job's framework: in an
    # environment whose name starts with `tf`, `torch` or `paddle`.
    patterns: list[str] = []
    # what it is about, for the report's table of advice
    symptom: Literal["oom", "leak", "speed", "setup", "accuracy"] | None = None
    # whether it stands on the report's first screen. If no decided claim of a benchmark has it, the
    # first one stands there.
    headline: bool = False


class Figure(_Section):
    """A measured ratio or amount that the report states, with its target if it has one."""

    text: str  # what is measured
    value: str  # an expression for it
    unit: Literal["ratio", "share", "bytes", "seconds", "count"] = "ratio"  # how it is written
    at_least: float | None = None  # a target, which an estimate's whole interval must meet
    at_most: float | None = None  # a target, which an estimate's whole interval must meet
    environments: list[Name] | None = None  # where it applies; default: all


class Chart(_Section):
    """`x`, `y` and `value` name columns of `table`, or else fields and metrics of the records.

    A case keeps its colour throughout the report. A chart shows at most 24 panels of 30 series,
    and a table 200 rows.
    """

    # what it draws
    kind: ChartKind
    title: str  # its heading
    cases: list[Name] | None = None  # what it draws; default: all
    environments: list[Name] | None = None  # what it draws; default: all
    # draw the rows from `trial.row` with this name, instead of the records
    table: str | None = None
    x: str | None = None  # along the horizontal axis
    y: str | None = None  # along the vertical axis
    value: str | None = None  # what colours a heatmap
    # what sets the colour of `bars`, `scatter` and `lines`; default: the case
    hue: str | None = None
    facet: str | None = None  # each of its values gets a panel, as each environment and device does
    columns: list[str] = []  # a table's columns, or the series that `steps` draws
    # from a column to its label. A name's ending gives its unit: `_bytes`, `_s`, or `_share` for 0
    # to 1.
    labels: dict[str, str] = {}
    caption: str = ""  # the words beneath it
    # for `steps`: the parameter that holds the cap on what is drawn, such as `"64MiB"`
    limit: str | None = None
    # Whether it stands on the front page, as the picture of a fault and its cure: its first cases
    # with the roles `fault` and `remedy`. Their code stands side by side on the benchmark's page.
    headline: bool = False


class Definition(_Section):
    """An unknown key or a broken reference is an error when the file is loaded.

    A name is lower-case letters and digits, joined by `-`, `_` or `.`. A size is like `"2GiB"`.
    """

    name: Name  # the benchmark's name
    title: str  # its heading in the report
    story: str  # its opening text in the report
    credits: list[str] = []  # who first reported the failure, and who made the data
    # `module:function` that fills `settings.prepared` before any case, once for each environment;
    # cached between runs
    prepare: Target | None = None
    takes_data: bool = False  # whether it accepts --data
    # as what `run --dry-run` reads that data, with the parameters `columns`, `encoding` and
    # `skip_empty` if there are any
    data_kind: Literal["images", "pairs"] | None = None
    faulty: Name | None = None  # the case whose code the report shows as the fault
    cured: Name | None = None  # the case whose code it shows beside that
    params: Params = {}  # for every case
    variables: dict[str, str] = {}  # environment variables for every trial
    # where cases run, by name
    environments: Annotated[dict[Name, Environment], Field(min_length=1)]
    cases: Annotated[dict[Name, Case], Field(min_length=1)]  # what runs, by name
    # what runs together, by name; `oombench run` takes `quick` unless --profile names another
    profiles: Annotated[dict[Name, Profile], Field(min_length=1)]
    downloads: dict[Name, Download] = {}  # data that a profile can name
    claims: dict[Name, Claim] = {}  # advice under test, by name
    figures: dict[Name, Figure] = {}  # measured ratios and amounts, by name
    charts: list[Chart] = []  # what the report draws, each a `[[charts]]` table

    def pair_in(self, chart: Chart) -> tuple[str, str] | None:
        """The chart's first fault, and its first remedy."""
        cases = reversed(chart.cases or [])
        first = {self.cases[name].role: name for name in cases if name in self.cases}
        return (first["fault"], first["remedy"]) if first.keys() >= {"fault", "remedy"} else None

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each fault whose code the report shows, with its cure."""
        main = (self.faulty, self.cured) if self.faulty or self.cured else None
        found = [main, *(self.pair_in(chart) for chart in self.charts if chart.headline)]
        return list(dict.fromkeys((pair[0] or "", pair[1] or "") for pair in found if pair))

    def what_runs(self) -> dict[str, Any]:
        """All that a trial depends on. The rest can be edited without running anything again."""
        words: dict[str, Any] = dict.fromkeys(
            ("title", "story", "credits", "faulty", "cured", "data_kind"), True
        )
        inner = {"environments": {"title"}, "cases": {"summary", "role"}, "profiles": {"note"}}
        words |= {table: {"__all__": keys} for table, keys in inner.items()}
        return self.model_dump(exclude=words | dict.fromkeys(JUDGING, True))

    def judged_as(self, today: "Definition") -> "Definition":
        """With today's rules and words, which may name cases and environments that are new."""
        kept = {
            name: getattr(today, name) | getattr(self, name) for name in ("cases", "environments")
        }
        taken = {name: getattr(today, name) for name in (*JUDGING, "title", "story", "credits")}
        return self.model_copy(update=kept | taken)
