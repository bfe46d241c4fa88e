"""Select the cell kernels for the columns in a `ConstraintSet`."""

from compatimpute.mcmc.kernels.column import ColumnKernel
from compatimpute.mcmc.kernels.constrained import (
    BoundConstraints,
    RestrictedColumnKernel,
    update_dependent_columns,
)
from compatimpute.mcmc.kernels.equation import build_equation_kernels
from compatimpute.mcmc.kernels.skip_condition import SkipConditionKernel
from compatimpute.mcmc.state import State
lazy from compatimpute.mcmc.sweep import Kernel


class ConstraintKernels:
    """The kernels for one state; a column without rules gets the ordinary `ColumnKernel`."""

    def __init__(self, state: State) -> None:
        self.state, self.constraints = state, state.spec.constraints
        self.bound = BoundConstraints(state)

    def find_complete_skipped_columns(self) -> list[int]:
        """Return the complete columns whose densities inform an incomplete skip condition."""
        incomplete = self.state.layout.missing_rows
        skipped = {k for j in incomplete for k in self.constraints.get_skipped_columns(j)}
        return sorted(skipped.difference(incomplete))

    def build_column_kernels(self, j: int) -> list[Kernel]:
        if j not in self.constraints.domains:
            return [ColumnKernel(j)]
        if j in self.constraints.definitions or self.constraints.get_skipped_columns(j):
            return []
        return [RestrictedColumnKernel.create(self.state, self.bound, j)]

    def build_joint_kernels(self) -> list[Kernel]:
        """Return the kernels that read several models, and so follow all parameter kernels."""
        state, bound = self.state, self.bound
        conditions = [
            j for j in state.layout.missing_rows if self.constraints.get_skipped_columns(j)
        ]
        return [
            *(SkipConditionKernel(state, bound, j) for j in conditions),
            *build_equation_kernels(state, bound),
            update_dependent_columns,
        ]
