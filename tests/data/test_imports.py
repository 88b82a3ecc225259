import subprocess
import sys

PROBE = """
import sys
import fedpriv.data, fedpriv.features, fedpriv.models
for name in set(fedpriv.data.__all__) - {"Frame"}:
    getattr(fedpriv.data, name)
fedpriv.data.Mnist5k().load()
print(*sys.modules)
"""


def test_naming_a_reader_imports_none_of_its_libraries():
    loaded = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True, check=True).stdout.split()
    assert "fedpriv.data.tables.choices" in loaded
    assert not {"pandas", "pyarrow", "PIL", "sklearn", "chardet", "pooch", "transformers", "datasets"} & set(loaded)
