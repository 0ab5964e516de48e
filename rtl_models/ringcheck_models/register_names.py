"""The names of the registers in a class that is generated from registers.rdl."""


def names_by_offset(generated: type) -> dict[int, str]:
    constants = {name: value for name, value in vars(generated).items() if name.isupper()}
    names: dict[int, str] = {}
    for name, offset in constants.items():
        is_field = name.endswith("_SHIFT") or f"{name}_SHIFT" in constants
        if is_field or (name.endswith("_COUNT") and name.removesuffix("_COUNT") in constants):
            continue
        if count := constants.get(f"{name}_COUNT"):
            names |= {offset + 4 * index: f"{name}[{index}]" for index in range(count)}
        else:
            names[offset] = name
    return names
