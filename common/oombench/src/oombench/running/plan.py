"""From definitions and a request to the list of trials, in the order in which they run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from oombench.analysis import rules
from oombench.catalog import Benchmark
from oombench.errors import UserError, unknown
from oombench.formats.definition import Case, Definition, Device, OnGpu, Override, Params, Profile
from oombench.formats.record import TrialKey

MAX_TRIALS = 100_000
_UNCHANGED = Override()

Place = tuple[str, str, Device]  # benchmark, environment, device


@dataclass(frozen=True)
class Request:
    """What to run. Empty and None mean: as the profile says."""

    profile: str = "quick"
    cases: Sequence[str] = ()
    environments: Sequence[str] = ()
    devices: Sequence[Device] = ("cpu",)
    memory_bytes: int | None = None
    repeat: int | None = None
    settings: dict[str, Params] = field(default_factory=dict)  # by benchmark
    seed: int = 0
    parts: Sequence[int] = ()

    @property
    def name(self) -> str:
        """For its folder, so that the archives of parts can lie side by side."""
        return "-".join([self.profile, *(f"part{number}" for number in self.parts)])


@dataclass(frozen=True)
class Trial:
    benchmark: Benchmark
    case: str
    environment: str
    device: Device
    repeat: int
    memory_bytes: int
    timeout_s: float
    params: Params
    card_bytes: int | None = None  # the smallest card on which it means anything
    part: int = 1

    @property
    def key(self) -> TrialKey:
        return (self.benchmark.name, self.case, self.environment, self.device, self.repeat)

    @property
    def place(self) -> Place:
        return (self.benchmark.name, self.environment, self.device)

    @property
    def definition(self) -> Case:
        return self.benchmark.definition.cases[self.case]

    @property
    def folder(self) -> str:
        name = f"{self.case}-{self.device}-{self.repeat}"
        return f"trials/{self.benchmark.name}/{self.environment}/{name}"


def plan(benchmarks: Sequence[Benchmark], request: Request) -> list[Trial]:
    _check_names(benchmarks, request)
    trials: list[Trial] = []
    for benchmark in benchmarks:
        for trial in _trials(benchmark, request):
            trials.append(trial)
            if len(trials) > MAX_TRIALS:
                raise UserError(
                    f"That is over {MAX_TRIALS:,} trials. Lower --repeat or name cases."
                )
    for case in set(request.cases) - {trial.case for trial in trials}:
        raise UserError(
            f"Case {case!r} doesn't run on the chosen device and environments"
            f"{', or is in another part' if request.parts else ''}. "
            "`oombench list BENCHMARK` shows where it does."
        )
    if not trials:
        raise UserError(f"Profile {request.profile!r} has no case for that device and environment.")
    return sorted(trials, key=lambda trial: trial.part)


def too_few_repeats(trials: Sequence[Trial]) -> Iterator[str]:
    """The claims whose cases run, but too seldom for the interval that decides them."""
    counts = Counter(trial.key[:4] for trial in trials)
    for (name, environment, device), benchmark in {t.place: t.benchmark for t in trials}.items():
        for claim_name, claim in benchmark.definition.claims.items():
            applies = (
                environment in (claim.environments or [environment]) and device in claim.devices
            )
            repeats = {
                counts[name, case.case, case.environment or environment, case.device or device]
                for case in rules.cases_needing_repeats(claim)
            }
            if applies and 1 in repeats and 0 not in repeats:
                yield f"{claim_name} ({name})"


def shared_params(benchmark: Benchmark, environment: str, request: Request) -> Params:
    """The parameters before any case's own: what `prepare` sees."""
    definition = benchmark.definition
    return (
        definition.params
        | definition.environments[environment].params
        | definition.profiles[request.profile].params
        | request.settings.get(benchmark.name, {})
    )


def _check_names(benchmarks: Sequence[Benchmark], request: Request) -> None:
    for benchmark in benchmarks:
        if request.profile not in benchmark.definition.profiles:
            message = unknown("profile", request.profile, benchmark.definition.profiles)
            raise UserError(f"{benchmark.name}: {message}")
    for what, names in (("case", request.cases), ("environment", request.environments)):
        valid = {name for b in benchmarks for name in getattr(b.definition, f"{what}s")}
        for name in names:
            if name not in valid:
                raise UserError(unknown(what, name, valid))
    parts = {n for b in benchmarks for n in b.definition.profiles[request.profile].parts or [1]}
    for part in set(request.parts) - parts:
        listed = ", ".join(map(str, sorted(parts)))
        raise UserError(f"Profile {request.profile!r} has no part {part}. Its parts: {listed}.")


def _trials(benchmark: Benchmark, request: Request) -> Iterator[Trial]:
    definition = benchmark.definition
    profile = definition.profiles[request.profile]
    for environment in definition.environments:
        firsts = [
            (_first_trial(benchmark, case, environment, device, request), repeats)
            for case, repeats in _repeats(definition, profile, request).items()
            for device in request.devices
            if _runs_on(definition, case, environment, device, request)
        ]
        # Repeats outermost, so that a drift of the machine touches every case alike.
        for repeat in range(max((repeats for _, repeats in firsts), default=0)):
            yield from (replace(first, repeat=repeat) for first, n in firsts if repeat < n)


def _repeats(definition: Definition, profile: Profile, request: Request) -> dict[str, int]:
    """The chosen cases, with how often each runs."""
    return {
        name: request.repeat
        or profile.overrides.get(name, _UNCHANGED).repeat
        or (profile.repeat if case.timed else 1)
        for name, case in definition.cases.items()
        if name in (request.cases or profile.listed_cases or [name])
        and (not request.parts or profile.part_of(name) in request.parts)
    }


def _runs_on(
    definition: Definition, case: str, environment: str, device: Device, request: Request
) -> bool:
    profile = definition.profiles[request.profile]
    is_beside_gpu = device == "cpu" and "gpu" in request.devices and not request.cases
    if is_beside_gpu and profile.on_both is not None and case not in profile.on_both:
        return False
    override = profile.overrides.get(case, _UNCHANGED)
    of_profile = _on(device, profile).environments or profile.environments
    of_override = _on(device, override).environments or override.environments
    choices = (
        request.environments or of_profile,
        None if request.environments and request.cases else of_override,
        definition.cases[case].environments,
    )
    return device in definition.cases[case].devices and all(
        environment in names for names in choices if names
    )


def _first_trial(
    benchmark: Benchmark, case: str, environment: str, device: Device, request: Request
) -> Trial:
    profile = benchmark.definition.profiles[request.profile]
    override = profile.overrides.get(case, _UNCHANGED)
    general, own = _on(device, profile), _on(device, override)
    trial = Trial(
        benchmark,
        case,
        environment,
        device,
        repeat=0,
        memory_bytes=request.memory_bytes or profile.memory_of(case, device),
        timeout_s=own.timeout_s or general.timeout_s or override.timeout_s or profile.timeout_s,
        params=shared_params(benchmark, environment, request)
        | general.params
        | benchmark.definition.cases[case].params
        | override.params
        | own.params
        | request.settings.get(benchmark.name, {}),
        card_bytes=own.card or general.card,
        part=profile.part_of(case),
    )
    if trial.definition.predicts:
        return replace(trial, params=trial.params | {"predicts": _to_predict(trial, request)})
    return trial


def _to_predict(predictor: Trial, request: Request) -> Params:
    """How each of its cases runs in its place, in so far as that differs from its own trial."""
    benchmark, wanted = predictor.benchmark, predictor.definition.predicts
    place = predictor.environment, predictor.device
    named = {name for cases in wanted.values() for name in cases}
    chosen = named.intersection(request.cases) or named
    found: Params = {}
    for name, case in benchmark.definition.cases.items():
        metrics = [metric for metric, cases in wanted.items() if name in cases]
        is_chosen = name in chosen and not case.predicts
        if is_chosen and _runs_on(benchmark.definition, name, *place, request):
            params = _first_trial(benchmark, name, *place, request).params
            found[name] = {
                "command": [*case.arguments],
                "params": {k: v for k, v in params.items() if v != predictor.params.get(k)},
                "variables": {**case.variables},
                "metrics": [*metrics],
            }
    return found


def _on(device: Device, table: Profile | Override) -> OnGpu:
    return table.gpu if device == "gpu" else _UNCHANGED.gpu
