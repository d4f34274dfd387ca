"""The field `replaces`: each name in it must be a policy's, and they must form no circle."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from limitgate._config.form import Faults
from limitgate._config.policy import Policy
from limitgate._config.quoting import shown, suggestion


def check_replacements(policies: Sequence[Policy], faults: Faults) -> None:
    positions = {policy.name.casefold(): index for index, policy in enumerate(policies)}
    graph: dict[int, list[int]] = {}
    for index, policy in enumerate(policies):
        for name in policy.replaces:
            if name.casefold() in positions:
                graph.setdefault(index, []).append(positions[name.casefold()])
            else:
                problem = f"no policy is named {shown(name)}; {suggestion(name, positions)}"
                faults.add(f"policies[{index}].replaces", problem)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        chain = " replaces ".join(shown(policies[index].name) for index in circle[:10])
        problem = f"{chain}, which would leave no limit; remove one of these"
        faults.add(f"policies[{circle[0]}].replaces", problem)
