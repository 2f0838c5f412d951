import re
from pathlib import Path

import counterfoil

SOURCE = Path(counterfoil.__file__).parent
TOUCHES_CONTENT = re.compile(r"parts\.c\.(content|salt)|parts\.(insert|update)\(|select\(parts\)")


def test_only_one_module_touches_the_content_of_parts():
    found = [path for path in SOURCE.rglob("*.py") if TOUCHES_CONTENT.search(path.read_text())]

    assert found == [SOURCE / "journal" / "parts.py"]
