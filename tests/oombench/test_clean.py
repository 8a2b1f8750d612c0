import io
import os
import tarfile

from harness import TOY
from oombench.environments.bases import cache_label, image_id
from oombench.machine.engine import IMAGE_LABEL


def test_clean_shows_then_frees_only_its_own_cache(oombench, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("OOMBENCH_CACHE", str(cache))
    oombench("run", TOY, "--case=shell", "--backend=process", "--no-report", "--out", cache / "run")
    (cache / "images").mkdir()
    (cache / "images" / "holiday.jpg").touch()
    (cache / "sources" / "mine").mkdir()
    (cache / "sources" / "uv.lock").touch()
    assert "venvs" in oombench("clean").stdout and (cache / "venvs").exists()
    oombench("clean", "--yes")
    assert {path.name for path in cache.iterdir() if path.is_dir()} == {"run", "images", "sources"}
    assert {path.name for path in (cache / "sources").iterdir()} == {"mine", "uv.lock"}
    assert oombench("clean").stdout == "Nothing to clean.\n"


def test_clean_frees_only_its_own_images(docker_engine, oombench, tmp_path, monkeypatch):
    monkeypatch.setenv("OOMBENCH_CACHE", str(tmp_path))
    archive = io.BytesIO()
    tarfile.open(fileobj=archive, mode="w").close()
    suffix = os.getpid()
    labels = {
        f"oombench/ours-{suffix}": cache_label(),
        f"oombench/another-users-{suffix}": "other",
        f"built-on-ours-{suffix}": cache_label(),
    }
    for name, label in labels.items():
        changes = [f"LABEL {IMAGE_LABEL}={label}", f"LABEL name={name}"]
        docker_engine.api.import_image_from_data(archive.getvalue(), name, changes=changes)
    oombench("clean", "--yes")
    kept = [name for name in labels if image_id(docker_engine, name)]
    for name in kept:
        docker_engine.images.remove(name)
    assert kept == list(labels)[1:]
