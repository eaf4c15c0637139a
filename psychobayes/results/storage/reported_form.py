"""Rewrites a model in terms of its reported parameters, without constants taken from the data."""

from dataclasses import replace

from psychobayes.spec import Description, Layout, name_of


def convert_to_reported_form(description: Description, layout: Layout) -> None:
    """Edit a copy of ``layout.description`` so that the same draws need no sample statistic.

    The formulas of hidden parameters, initial values and default priors hold means and SDs of the
    data. Parameters that are derived from hidden ones become free, and unused hidden ones are
    deleted. The result scores persons as before, but cannot be sampled.
    """
    for parameter in list(description):
        reported = replace(parameter, start=None, typical=1.0)
        formula = parameter.formula
        uses_hidden = formula is not None and any(description[x].hidden for x in formula.inputs)
        if parameter.derived and uses_hidden and not parameter.hidden:
            reported = replace(reported, derived=False, formula=None, dual=None)
            if not layout.varies(parameter.name):
                reported.value = float(layout.constants[layout.slots[parameter.name]])
        if not parameter.own_prior:
            reported.prior = None
        description.parameters[parameter.name] = reported
    used_names = _find_used_parameters(description)
    description.parameters = {p.name: p for p in description if p.name in used_names}


def _find_used_parameters(description: Description) -> set[str]:
    """The reported parameters, those that items and tables name, and all inputs of these."""
    tables = [item.table for item in description.items.values() if item.table]
    if description.classes:
        tables += description.classes.tables.values()
    referenced_names = {
        name for table in tables for names in table.entries.values() for name in names
    }
    for item in description.items.values():
        referenced_names.update(item.weights.values())
        for names in item.arguments.values():
            referenced_names.update([names] if isinstance(names, str) else names)
    pending = [
        parameter.name
        for parameter in description
        if not parameter.hidden or name_of(parameter.kind, parameter.labels) in referenced_names
    ]
    used_names = set()
    while pending:
        parameter = description[pending.pop()]
        if parameter.name in used_names:
            continue
        used_names.add(parameter.name)
        if parameter.equal_to:
            pending.append(parameter.equal_to)
        if parameter.derived and parameter.formula:
            pending += parameter.formula.inputs
    return used_names
