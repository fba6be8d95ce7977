"""Gathers and scatters by long tables, as on unstructured meshes and with sparse matrices."""

from fuzz.writer import along, family, partition_spec, with_extent


def _nodes(w, x):
    """A sharded array, its shape, and the dimension of its nodes."""
    dim, count = w.pick(0, 0, 1), w.mesh.size * w.between(6, 24) - w.pick(0, 0, w.between(1, 9))
    shape = (*[w.pick(2, 3, 4)] * dim, max(count, 6), *w.pick((), (), (2,), (3,)))
    w.lines.append(f"{(name := f'n{next(w.numbers)}')} = {w.laid_out(x, shape, dim)}")
    return name, shape, dim


def _table(w, nodes, entries, width):
    """The name of a table whose entries name rows that lie together, but for a few."""
    name, seed = f"t{next(w.numbers)}", w.between(0, 999)
    random, size = f"np.random.RandomState({seed})", (entries, width)
    near = f"np.arange({entries})[:, None] * {nodes} // {entries} + {random}.randint(-2, 3, {size})"
    stray = w.pick(-1, nodes + 3, -nodes - 2, f"{random}.randint(0, {nodes}, {size})")
    table = f"np.where({random}.rand(*{size}) < {w.pick(0, 0.02, 0.05)}, {stray}, {near})"
    renumbered = f"{random}.permutation({nodes})[{table} % {nodes}]"
    blocks = f"({table} + {nodes // 3} * ({table} // {max(nodes // 16, 1)} % 2)) % {nodes}"
    table = w.pick(table, table, renumbered, blocks, f"{random}.randint(0, {nodes}, {size})")
    table = w.pick(table, f"({table})[{random}.permutation({entries})]")
    table = f"({table}).astype('{w.pick('int32', 'int32', 'int16', 'uint32')}')"
    is_unknown = w.one_in(5)
    w.lines.append(f"{name} = {f'jnp.roll({table}, j, 0)' if is_unknown else table}")
    return name


def _reader(w):
    mode = f"mode={w.pick('clip', 'fill')!r}, fill_value=1"
    return lambda y, dim, index: f"{y}.at{along(dim, index)}.get({mode})"


@family(2, "placing")
def neighbours(w, x):
    """Each row reads a few others."""
    (y, shape, dim), read = _nodes(w, x), _reader(w)
    table = _table(w, shape[dim], shape[dim], 3)
    step = w.combine(read("c", dim, f"{table}[:, 0]"), read("c", dim, table) + along(dim + 1, 2))
    return w.pick(
        f"(lambda c: {w.combine('c', step)})({y})",
        f"lax.fori_loop(0, 2, lambda _, c: {step}, {y})",
        w.combine(read(y, dim, table), f"jnp.expand_dims({y}, {dim + 1})"),
    )


def _ways(w):
    return ["add"] * 2 * ("sums" in w.traits) + ["max", "min"] * ({"real", "kinks"} <= w.traits)


@family(4, "placing arithmetic")
def edge_fluxes(w, x):
    if not (ways := _ways(w)):
        return None
    (y, shape, dim), read, way = _nodes(w, x), _reader(w), w.pick(*ways)
    edges = shape[dim] * w.between(1, 4) + w.between(-3, 5)
    table, data = _table(w, shape[dim], edges, 2), with_extent(shape, dim, edges)
    ends, mode = [f"{table}[:, {end}]" for end in (0, 1)], f"mode={w.pick('clip', 'drop')!r}"
    weights = w.pick(f"jnp.resize({w.arrays[0]}, {data})", w.laid_out(x, data, dim), None, None)
    flux = w.combine(*(read("c", dim, end) for end in ends))
    flux = w.combine(flux, weights) if weights else flux
    base = w.pick("c", "c", "jnp.zeros_like(c)", f"jnp.ones({shape}, c.dtype)")
    left, right = (f".at{along(dim, end)}.{way}(f, {mode})" for end in ends)
    both = along(dim, f"jnp.concatenate([{', '.join(ends)}])")
    scattered = w.pick(
        base + left,
        base + left + right,
        w.combine(base + left, f"jnp.zeros_like(c){right}"),
        f"{base}.at{both}.{way}(jnp.concatenate([f, f + f], {dim}), {mode})",
    )
    step = f"(lambda c: (lambda f: {scattered})({flux}))"
    return w.pick(f"{step}({y})", f"lax.fori_loop(0, 2, lambda _, c: {step}(c), {y})")


@family(3, "placing arithmetic")
def cell_assembly(w, x):
    if not (ways := _ways(w)):
        return None
    (y, shape, dim), way, width = _nodes(w, x), w.pick(*ways), w.between(2, 4)
    table = _table(w, shape[dim], shape[dim] * w.between(1, 2) + w.between(0, 3), width)
    corners = w.pick(table, table, f"{table}.T")
    turned = f"jnp.flip(c, {dim + (corners == table)})"
    local = f"(lambda c: {w.combine('c', turned)})({_reader(w)(y, dim, corners)})"
    flat = f"{local}.reshape({with_extent(shape, dim, -1)})"
    reduce = f"jnp.sum({local}, ({dim}, {dim + 1}), jnp.{w.dtype}, keepdims=True)"
    total = reduce if way == "add" else f"jnp.{way}({local}, ({dim}, {dim + 1}), keepdims=True)"
    assembled = f"{y}.at{along(dim, corners)}.{way}(f)"
    both = w.combine(assembled, f"jnp.squeeze({total.replace(local, 'f')}, {dim})")
    return w.pick(
        f"(lambda f: {w.pick(assembled, both)})({local})",
        f"jnp.zeros_like({y}).at{along(dim, f'{corners}.ravel()')}.{way}({flat})",
        total,
    )


@family(4, "placing")
def masked_cells(w, x):
    """Cells of a grid that a fixed mask or list picks out, which are read and written back."""
    ahead, behind = w.pick((), (), (3,)), w.pick((), (), (2,))
    grid, dim = (w.between(6, 24), w.pick(16, w.between(6, 24))), len(ahead)
    shape, random = (*ahead, *grid, *behind), f"np.random.RandomState({w.between(0, 999)})"
    y, table = (f"{name}{next(w.numbers)}" for name in "nt")
    i, j = f"{table}[:, 0]", f"{table}[:, 1]"
    spec = w.pick(w.spec(rank=len(shape)), [*[None] * dim, *w.spec(rank=2)])
    cells = f"np.argwhere({random}.rand(*{grid}) < {w.pick(0.3, 0.7, 1)})"
    w.lines += [
        f"{y} = constrain(jnp.resize({x}, {shape}), {partition_spec(spec)})",
        f"{table} = {w.pick(cells, f'{random}.permutation({cells})')}",
    ]
    read, here = _reader(w), f"{i}, {j}{w.pick('', ', 1') * len(behind)}"
    beside = here.replace(j, f"{j} + {w.pick(1, -1, 3)}")
    values = w.combine(read("c", dim, here), read("c", dim, beside))
    values = w.pick(values, values, f"jnp.flip({values}, {dim})")
    base, target = w.pick("c", "jnp.ones_like(c)"), along(dim, w.pick(here, here, beside))
    ways = _ways(w) * ("arithmetic" in w.traits)
    step = f"(lambda c: {base}.at{target}.{w.pick(*ways, *['set'] * 3)}({values}))"
    return w.pick(f"{step}({y})", f"lax.fori_loop(0, 2, lambda _, c: {step}(c), {y})")
