import ast

import pytest

from diagnose.jobs import libraries

LIBRARY = '''\
class Trainer:
    """Trains.

def not_code(
"""

    def first(
        self, other,
    ) -> None:
        return """
    def __init__(self, wrong): \\"""
"""

    @deprecate_kwarg("tokenizer")
    def __init__(self, model, *, args=None):
        pass

    def last(self):
        pass
'''
ODDLY_INDENTED = LIBRARY + "        print(1,\n  2)\n"


@pytest.mark.parametrize("code", [LIBRARY, ODDLY_INDENTED], ids=["usual", "oddly indented"])
def test_an_outline_gives_the_parameters_of_the_whole_source(code):
    (outlined,), (whole,) = libraries._outline(code).body, ast.parse(code).body

    assert libraries.own_parameters(outlined) == libraries.own_parameters(whole)
    assert libraries.own_parameters(outlined) == ({"model", "args", "tokenizer"}, False)
