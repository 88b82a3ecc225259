"""YAML files of keys and values, through libyaml. OmegaConf would take many times as long for each run's config."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from fedpriv.errors import UserError

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = set()
        for key, _ in node.value:
            if key.tag == f"{_TAG}str":
                if key.value in keys:
                    raise yaml.MarkedYAMLError(problem=f"found duplicate key {key.value}", problem_mark=key.start_mark)
                keys.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Loader.add_constructor(f"{_TAG}timestamp", _Loader.construct_yaml_str)
for _each in (_Loader, _Dumper):  # YAML 1.1 takes 1e-5 for text
    _each.add_implicit_resolver(f"{_TAG}float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789"))


def read_yaml(path: Path) -> dict[str, Any]:
    """1e-5 is a number, a date is text, and a key that is given twice is refused."""
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"{path} cannot be read as YAML: {' '.join(str(error).split())}") from error
    if not content or not isinstance(content, dict):
        problem = "is empty" if not content else "holds a list" if isinstance(content, list) else "holds no keys"
        raise UserError(f"{path} {problem}. Write it as lines of `key: value`.")
    return content


def yaml_text(content: Mapping[str, Any]) -> str:
    return yaml.dump(dict(content), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
