"""A grammar under construction that schemas can be compiled into."""

from proxy.schema.compiler.syntax import JSON, JSON_IN_A_CALL, Syntax
from proxy.schema.compiler.values import Compiler
from proxy.schema.gbnf import Grammar


class SchemaGrammar(Grammar):
    def __init__(self, is_precomputed: bool = False) -> None:
        super().__init__(is_precomputed)
        self._compilers: dict[Syntax, Compiler] = {}

    def compiler(self, syntax: Syntax = JSON_IN_A_CALL) -> Compiler:
        """For calls, whose keys come in any order. All tools share it, and so share rules."""
        if syntax not in self._compilers:
            self._compilers[syntax] = Compiler(self, syntax, in_order=False)
        return self._compilers[syntax]

    def answer(self, schema: object) -> str:
        """The rule for a JSON value that fits, with its keys in the schema's order."""
        return Compiler(self, JSON, in_order=True).value(schema)
