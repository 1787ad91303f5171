import re
from pathlib import Path

from pydantic import BaseModel

from coclick.settings import Settings

DOCS = Path(__file__).parents[2] / "docs"


def setting_names(section):
    for name, field in section.model_fields.items():
        is_section = isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)
        yield from setting_names(field.annotation) if is_section else [name]


def test_every_setting_is_documented():
    documented = set(re.findall(r"(\w+)`", "".join(page.read_text() for page in DOCS.glob("*.md"))))
    assert set(setting_names(Settings)) - documented == set()


def test_the_python_examples_run(live_shop, tmp_path, monkeypatch, capsys):
    (tmp_path / "demo").symlink_to(live_shop.path)
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "serving.md").read_text(), re.DOTALL)
    exec("\n".join(examples), {})
    assert "item_ctr" in capsys.readouterr().out
