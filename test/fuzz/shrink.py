"""Making a failing case shorter, by leaving out statements."""

import ast
import re


def shrink(judge, source, verdict, tries):
    """The shortest source with the same outcome among `tries` candidates, and its verdict."""
    seen = {source}
    while tries and (candidate := next((c for c in _simpler(source) if c not in seen), None)):
        seen.add(candidate)
        tries -= 1
        if (found := judge(candidate)).outcome == verdict.outcome:
            source, verdict = candidate, found
    return source, verdict


def _simpler(source):
    program = ast.parse(source).body[-1]
    results = [ast.unparse(result) for result in program.body[-1].value.elts]
    for name in [step.targets[0].id for step in program.body if isinstance(step, ast.Assign)]:
        if [name] != results:
            tree = ast.parse(re.sub(r"(?m)^OUT = .*", "OUT = [None]", source))
            tree.body[-1].body[-1] = ast.parse(f"return {name},").body[0]
            yield without_dead_code(ast.unparse(tree))
    for position, _ in enumerate(_assignments(program)):
        tree = ast.parse(source)
        step = _assignments(tree.body[-1])[position]
        if read := re.search(r"\b([vx]\d+|[abc])\b", ast.unparse(step.value)):
            step.value = ast.Name(read[0])
            yield without_dead_code(ast.unparse(tree))


def _assignments(function):
    return [node for node in ast.walk(function) if isinstance(node, ast.Assign)]


def without_dead_code(source):
    tree = ast.parse(source)
    _prune(tree.body[-1])
    return ast.unparse(tree) + "\n"


def _prune(function):
    live, kept = set(), []
    for step in reversed(function.body):
        is_function = isinstance(step, ast.FunctionDef)
        if (
            isinstance(step, ast.Return)
            or (step.name if is_function else step.targets[0].id) in live
        ):
            if is_function:
                _prune(step)
            live |= {node.id for node in ast.walk(step) if isinstance(node, ast.Name)}
            kept.insert(0, step)
    function.body = kept
