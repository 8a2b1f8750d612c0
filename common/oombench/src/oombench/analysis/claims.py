"""A verdict for every claim, on each of its environments."""

from collections.abc import Sequence

from oombench.analysis import rules
from oombench.analysis.functions import NotMeasured, Scope
from oombench.analysis.statistics import Undecided
from oombench.analysis.studies import Study, studies_of
from oombench.formats.definition import Claim
from oombench.formats.judgement import Judgement, Verdict
from oombench.formats.run import StoredRun


def judge(runs: Sequence[StoredRun]) -> list[Judgement]:
    """The claims of every benchmark in `runs`."""
    return [judgement for study in studies_of(runs) for judgement in judge_study(study)]


def judge_study(study: Study) -> list[Judgement]:
    return [
        judgement
        for name, claim in study.definition.claims.items()
        for environment in claim.environments or study.definition.environments
        for judgement in _on_each_device(study, name, environment)
    ]


def _on_each_device(study: Study, name: str, environment: str) -> list[Judgement]:
    claim = study.definition.claims[name]
    wanted = ["gpu"] if environment in claim.gpu_only else claim.devices
    memory = claim.memory or ("device" if wanted == ["gpu"] else None)
    devices = [device for device in study.devices(environment) if device in wanted]
    judged = [
        _judgement(name, Scope(study, environment, device, memory=memory))
        for device in devices or ["cpu" if "cpu" in wanted else "gpu"]
    ]
    return [row for row in judged if row.verdict != "not_measured"] or judged[:1]


def _judgement(name: str, scope: Scope) -> Judgement:
    claim = scope.study.definition.claims[name]
    verdict, evidence = _decide(claim, scope)
    if claim.cpu_note and scope.device == "cpu" and verdict != "not_measured":
        evidence = f"{evidence.rstrip('.')}. {claim.cpu_note[0].upper()}{claim.cpu_note[1:]}"
    return Judgement(
        benchmark=scope.study.name,
        id=name,
        environment=scope.environment,
        device=scope.device,
        machine=scope.study.label,
        verdict=verdict,
        evidence=evidence,
        text=claim.text,
        advice={"holds": claim.if_holds, "fails": claim.if_fails}.get(verdict, ""),
        patterns=claim.patterns,
    )


def _decide(claim: Claim, scope: Scope) -> tuple[Verdict, str]:
    study, environment = scope.study, scope.environment
    if scope.device == "gpu" and "gpu" not in study.devices(environment):
        skipped = [key for key in study.trials() if (key[0], key[2]) == (environment, "gpu")]
        reason = study.why_not_run(*skipped[0]) if skipped else study.why_no_gpu(environment)
        return "not_measured", reason
    # Both rules are tried before either counts: a case that is missing outranks any doubt.
    answers, doubts = [], []
    for rule in (claim.holds, claim.control or "true"):
        try:
            answers.append(bool(rules.evaluate(rule, scope)))
        except NotMeasured as missing:
            return "not_measured", str(missing)
        except Undecided as doubt:
            doubts.append(str(doubt))
    if not doubts and not answers[1]:
        doubts.append("the test's precondition is not met")
    evidence = _evidence(claim, scope)
    if doubts:
        return "inconclusive", f"{evidence.rstrip('.')} ({doubts[0]})" if evidence else doubts[0]
    return "holds" if answers[0] else "fails", evidence


def _evidence(claim: Claim, scope: Scope) -> str:
    """The claim's own words; where they need a figure that is missing, what the rules saw."""
    plain = "; ".join(f"`{case}`: {scope.summary(case)}" for case in scope.consulted)
    try:
        return rules.render(claim.evidence, scope)
    except rules.BrokenRule as fault:
        return f"{plain}; in the evidence, {fault}"
    except (NotMeasured, Undecided):
        return plain
