"""Random schemas and values over one small vocabulary, so that they often meet."""

from proxy.schema.compiler.syntax import JSON
from proxy.schema.compiler.values import Compiler
from proxy.schema.gbnf import Grammar

KEYS = ["a", "ab", "b", 'q"\\', "é"]
STRINGS = ["", "a", "b", "ab", "abab", "a1", "12", "a\nb", 'q"\\', "é😀", "it's"]
NUMBERS = [0, 1, 2, 3, 6, 9, 10, 11, 100, -1, -3, -20, 0.5, 0.25, -0.5, 2.75, 10.5, 1e-07]
SCALARS = [*STRINGS, *NUMBERS, True, False, None]
PATTERNS = ["^a", "^(ab)*$", "^[0-9]+$", "^[^a]{1,2}$", "^a|^b$", '^.?["é]', r"^(a+)+\\?$"]
UNHELD_PATTERNS = ["b$", "[0-9]", '["é]']  # free text comes before what they ask for
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


def grammar_for(schema, in_order=False, syntax=JSON):
    grammar = Grammar()
    return grammar.finish(Compiler(grammar, syntax, in_order).value(schema))


def random_value(random, depth=2):
    roll, size = random.random(), random.randint(0, 3)
    if depth and roll < 0.4:
        return {key: random_value(random, depth - 1) for key in random.sample(KEYS, size)}
    if depth and roll < 0.6:
        return [random_value(random, depth - 1) for _ in range(size)]
    return random.choice(SCALARS)


def random_schema(random, is_exact, depth=2):
    """An exact schema has only what a grammar can say. No object is silent on other keys."""

    def inner():
        return (
            random_schema(random, is_exact, depth - 1)
            if depth
            else random.choice([{}, {}, {"type": "null"}])
        )

    def some(**makers):
        return {keyword: make() for keyword, make in makers.items() if random.random() < 0.4}

    def count(least, most):
        return lambda: random.randint(least, most)

    def several():
        return [inner() for _ in range(random.randint(1, 3))]

    def string():
        patterns = some(pattern=lambda: random.choice(PATTERNS + UNHELD_PATTERNS * (not is_exact)))
        return (
            {"type": "string"}
            | (patterns or some(minLength=count(0, 2)))
            | some(maxLength=count(2, 4))
        )

    def number():
        low, high = sorted(random.sample(NUMBERS, 2))
        limits = {
            random.choice(["minimum", "exclusiveMinimum"]): low,
            random.choice(["maximum", "exclusiveMaximum"]): high + 5,
        }
        limits = {keyword: limit for keyword, limit in limits.items() if random.random() < 0.7}
        divisors = [2, 0.25] if is_exact and len(limits) < 2 else [2, 3, 0.25]
        divisor = some(multipleOf=lambda: random.choice(divisors))
        return {"type": random.choice(["integer", "number"])} | limits | divisor

    def array():
        counts = some(minItems=count(0, 2), maxItems=count(2, 3))
        return {"type": "array"} | counts | some(items=inner, prefixItems=several)

    def mapping():
        keys = random.sample(KEYS, random.randint(0, 3))
        others = random.choice([False, True, inner()])
        schema = {"type": "object", "properties": {key: inner() for key in keys}}
        schema |= {"required": keys[: random.randint(0, 2)], "additionalProperties": others}
        return schema | (
            some(patternProperties=lambda: {"^b.": inner()}, maxProperties=count(2, 3))
        )

    def enum():
        return {"enum": [random_value(random, 1) for _ in range(random.randint(1, 4))]}

    def tagged_union():
        branches = [mapping() for _ in range(3)]
        for tag, branch in enumerate(branches):
            branch["properties"] = {key: {"type": "null"} for key in branch["properties"]}
            branch["properties"]["tag"] = {"const": tag}
            branch |= {"required": [*branch["required"], "tag"], "additionalProperties": False}
            branch.pop("maxProperties", None), branch.pop("patternProperties", None)
        return {"oneOf": branches}

    def recursive():
        return {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/tree"}, string()]}}

    def combined():
        keywords = random.sample(["anyOf", "oneOf", "allOf", "not", "if", "then", "else"], 2)
        parts = {word: several() if word.endswith("Of") else inner() for word in keywords}
        return random.choice([{}, mapping(), number()]) | parts

    def untyped():
        schema = random.choice([string, number, array, mapping])()
        del schema["type"]
        needs = {random.choice(KEYS): random.sample(KEYS, 1)}
        return schema | some(
            dependentRequired=lambda: needs, uniqueItems=lambda: True, contains=inner,
            minProperties=count(0, 2), propertyNames=string, type=lambda: random.sample(TYPES, 2),
        )  # fmt: skip

    makers = [string, number, array, mapping, mapping, enum, tagged_union, recursive]
    return random.choice(makers if is_exact else makers + [combined, untyped] * 3)()


def with_definitions(schema):
    tree = {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2}
    return schema | {"$defs": {"tree": tree}}
