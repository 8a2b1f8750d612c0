import json
import tarfile

import numpy as np
import pytest
from PIL import Image
from scipy.special import rel_entr, softmax

POINTS = [{"alpha": 0.1, "temperature": 5.0}, {"alpha": 0.6, "temperature": 20.0}]

# Trains a cohort, and each of its students alone with Keras, on batches of 8, 8 and 4.
STUDENTS = """
import json, sys
import numpy as np
from tf_distill_sweep import cohort, models
from tf_distill_sweep.data import Split
from tf_distill_sweep.distiller import Distiller, distillation_loss

points, random = json.loads(sys.argv[2]), np.random.default_rng(0)
train = Split(random.random((20, 32, 32, 3), "float32"), random.integers(0, 3, 20))
start = models.initial_weights(models.SWEPT_STUDENT, 3, seed=1)
teacher = models.network([3 * array for array in models.initial_weights((4, 4, 4, 8), 3, seed=2)])
teacher_logits = cohort.logits_of(teacher, train.images)
orders = [random.permutation(20) for _ in range(2)]
flat = lambda arrays: np.concatenate([array.ravel() for array in arrays])
found = {"start": flat(start), "labels": train.labels, "teacher_logits": teacher_logits}

found["logits"] = cohort.logits_of(models.network(start), train.images)
found["losses"] = [
    distillation_loss(train.labels, found["logits"], teacher_logits, **point)[:, 0]
    for point in points
]

alone = [Distiller(models.network(start), teacher, **point) for point in points]
for model in alone:
    model.compile(optimizer="adam")
alone.append(models.classifier(start))
for model in alone:
    for order in orders:
        model.fit(train.images[order], train.labels[order], 8, shuffle=False, verbose=0)
decaying = models.classifier(start, models.decaying_rate(6))
together = cohort.Cohort([start], [cohort.FROM_SCRATCH], decay_steps=6)
for order in orders:
    decaying.fit(train.images[order], train.labels[order], 8, shuffle=False, verbose=0)
    together.train_epoch(train, teacher_logits, order, 8)
found["decayed"] = [flat(decaying.get_weights()), flat(together.weights_of(0))]
students = [getattr(model, "student", model) for model in alone]
found["other_start"] = flat(other := models.initial_weights(models.SWEPT_STUDENT, 3, seed=3))
apart = models.classifier(other)
for order in orders:
    apart.fit(train.images[order], train.labels[order], 8, shuffle=False, verbose=0)
students.append(apart)
found["alone"] = [flat(student.get_weights()) for student in students]
found["alone_accuracy"] = [
    np.mean(cohort.logits_of(student, train.images).argmax(-1) == train.labels)
    for student in students
]

for name, groups in (("probed", cohort.groups_work()), ("one_by_one", False)):
    cohort.groups_work = lambda: groups
    together = cohort.Cohort([start] * 3 + [other], [*points, *[cohort.FROM_SCRATCH] * 2])
    for order in orders:
        together.train_epoch(train, teacher_logits, order, 8)
    found[name] = [flat(together.weights_of(index)) for index in range(4)]
    found[name + "_accuracy"] = together.accuracies(train)
np.savez(sys.argv[1], **found)
"""

# Prepares bad and good data, then runs cases on the good.
OWN_DATA = """
import json, shutil, sys
from pathlib import Path
from oomkit.trial import Settings
from tf_distill_sweep import data, experiment, models, prepare, speed

folder, errors = Path(sys.argv[1]), {}
settings = Settings(
    device="cpu", seed=0, prepared=folder / "prepared", teacher_images=40, teacher_epochs=1,
    validation_images=8, alphas=[0.1, 0.3], temperatures=[5.0], points=0, images=1000,
    repeat_images=False, epochs=2, steps_per_epoch=0, batch_size=8, allocator_limit="",
    test_images=8, encoding="", columns="", twins=True, student="small", map_every=2,
    tested={"fixed": [0.5, 2.0], "story": [0.1, 10.0]}, mapped=[[0.9, 4.0], [0.1, 10.0]],
)
settings.prepared.mkdir()
for name in ("cut.tar.gz", "hollow", "spoilt", "good"):
    settings.data = folder / name
    try:
        prepare.prepare(settings)
    except Exception as error:
        errors[name] = str(error)
(folder / "errors.json").write_text(json.dumps(errors))
for settings.seed in (0, 1):
    experiment.experiment(settings)
speed.fast(settings)
speed.graph_each(settings)
# Tested on what they trained on, twins learn the labels, and pupils of this poor teacher don't.
settings.prepared = shutil.copytree(settings.prepared, folder / "seen")
shutil.copy(settings.prepared / "train.npz", settings.prepared / "test.npz")
settings.twin_pairs, settings.epochs, settings.test_images = 3, 45, 40
# At alpha 1 a student is its twin, which only true pairs show.
for settings.tested in ({"fixed": [0.0, 8.0]}, {"fixed": [1.0, 1.0]}):
    experiment.retest(settings)

train, teacher = data.load_split(settings.prepared, "train"), models.load_teacher(settings.prepared)
cached = data.load_teacher_logits(settings.prepared)
assert abs(cached - teacher(train.images).numpy()).max() < 1e-5 < cached.std(axis=0).min()
"""


@pytest.fixture(scope="module", params=["tf215", "tf222"])
def students(request, run_in, tmp_path_factory):
    path = tmp_path_factory.mktemp("students") / "found.npz"
    run_in(request.param, STUDENTS, path, json.dumps(POINTS), timeout=900)
    return dict(np.load(path))


@pytest.fixture(scope="module")
def own_data(run_in, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("own-data"), np.random.default_rng(0)
    for name in ("good", "hollow", "spoilt"):
        for label in ("cat", "dog"):
            (folder / name / label).mkdir(parents=True)
            for number in range(20):
                pixels = random.integers(0, 256, (40, 36, 3), np.uint8)
                Image.fromarray(pixels).save(folder / name / label / f"{number}.png")
    (folder / "hollow/fox").mkdir()
    (folder / "spoilt/cat/3.png").write_text("no image")
    with tarfile.open(folder / "cut.tar.gz", "w:gz") as archive:
        archive.add(folder / "good", "good")
    (folder / "cut.tar.gz").write_bytes((folder / "cut.tar.gz").read_bytes()[:50_000])
    events = {"OOMBENCH_EVENTS": str(folder / "events.jsonl")}
    run_in("tf215", OWN_DATA, folder, env=events, timeout=900)
    return folder


def rows(folder, table):
    events = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
    return [event["values"] for event in events if event.get("table") == table]


def test_the_loss_matches_its_definition_with_the_squared_temperature(students):
    logits, teacher = students["logits"].astype(float), students["teacher_logits"].astype(float)
    hard = -np.log(softmax(logits, axis=1)[np.arange(len(logits)), students["labels"]])
    for point, loss in zip(POINTS, students["losses"], strict=True):
        alpha, heat = point["alpha"], point["temperature"]
        soft = rel_entr(softmax(teacher / heat, axis=1), softmax(logits / heat, axis=1)).sum(axis=1)
        np.testing.assert_allclose(loss, alpha * hard + (1 - alpha) * heat**2 * soft, rtol=1e-4)


@pytest.mark.parametrize("convolution", ["probed", "one_by_one"])
def test_a_cohort_gives_the_students_that_keras_trains_one_at_a_time(students, convolution):
    alone, size = students["alone"], np.linalg.norm
    # Adam magnifies rounding in gradients near 0, so the measure is the whole update.
    starts = [students["start"]] * 3 + [students["other_start"]]
    errors = size(students[convolution] - alone, axis=1) / size(alone - starts, axis=1)
    assert errors.max() < 1e-3
    assert min(size(alone[0] - other) for other in alone[1:]) > 0.05 * size(
        alone[0] - students["start"]
    )
    assert students[f"{convolution}_accuracy"].tolist() == students["alone_accuracy"].tolist()


def test_a_cohorts_learning_rate_decays_as_that_of_keras(students):
    (in_keras, in_cohort), size = students["decayed"], np.linalg.norm
    update = size(in_keras - students["start"])
    assert size(in_cohort - in_keras) < 1e-3 * update
    assert size(students["alone"][2] - in_keras) > 0.2 * update


def test_bad_data_is_reported_with_the_name_of_the_file(own_data):
    errors = json.loads((own_data / "errors.json").read_text())
    named = {"cut.tar.gz": "cut.tar.gz", "hollow": "fox", "spoilt": "cat/3.png"}
    assert errors.keys() == named.keys()
    assert all(name in errors[data] for data, name in named.items())


def test_no_image_is_in_two_splits(own_data):
    names = ("train", "validation", "test")
    images = np.concatenate(
        [np.load(own_data / f"prepared/{name}.npz")["images"] for name in names]
    )
    assert len(images) == len(np.unique(images, axis=0)) == 40


def test_every_seed_is_tested_and_only_some_are_mapped(own_data):
    mapped = {(row["alpha"], row["temperature"]): row for row in rows(own_data, "map")}
    assert len(rows(own_data, "map")) == 4 and [*mapped] == [(1, 1), (0.5, 2), (0.1, 10), (0.9, 4)]
    assert len(rows(own_data, "curves")) == 2 * 2 * 2
    for table, point in (("fixed", (0.5, 2)), ("story", (0.1, 10))):
        first, second = rows(own_data, table)[:2]
        assert (second["alpha"], second["temperature"]) == point
        gain = mapped[point]["accuracy_share"] - mapped[1, 1]["accuracy_share"]
        assert first["gain_share"] == mapped[point]["gain_share"] == gain


def test_a_retest_pairs_each_student_with_its_twin_and_counts_their_mean_once(own_data):
    pairs, (distilled, twinned) = rows(own_data, "pairs"), rows(own_data, "fixed")[2:]
    gains = [pair["gain_share"] for pair in pairs]
    assert distilled["gain_share"] == pytest.approx(np.mean(gains[:3]))
    assert distilled["gain_share"] < 0
    assert [*gains[3:], twinned["gain_share"]] == [0] * 4
    assert len({pair["scratch_share"] for pair in pairs[3:]}) > 1


def test_one_graph_and_a_graph_each_report_every_point_alike(own_data):
    points = rows(own_data, "points")
    assert [row["alpha"] for row in points] == [0.1, 0.3] * 2
    assert points[:2] == points[2:]
