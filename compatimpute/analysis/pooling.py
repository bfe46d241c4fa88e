"""Implement `Imputations.pool`: combine the fits to each imputation into one pooled result."""

from dataclasses import replace

from compatimpute._typing import Array
from compatimpute.analysis.column_outcome import move_column_to_outcome
from compatimpute.analysis.compatibility import (
    find_incompatibilities,
    find_unspanned_subgroup_terms,
)
from compatimpute.analysis.fits import ModelFits
from compatimpute.analysis.identification import emit_warnings
from compatimpute.analysis.model import AnalysisModel, describe_categories
from compatimpute.analysis.pooled import ModelLabels, Pooled
from compatimpute.analysis.rubin import check_imputation_count
from compatimpute.data import Completions
from compatimpute.design.names import quote_name


def pool_model(
    completions: Completions,
    model: AnalysisModel,
    imputation_model: AnalysisModel | None = None,
    *,
    row_masks: Array | None = None,
    outcome_column: int | None = None,
) -> Pooled:
    """Fit a model to each completed table by maximum likelihood, and pool the fits.

    Parameters
    ----------
    completions : Completions
    model : AnalysisModel
    imputation_model : AnalysisModel, optional
        The model that the draws are compatible with. A `model` that it does not span warns.
    row_masks : ndarray of shape (imputations or 1, rows), optional
        The subgroup to analyse.
    outcome_column : int, optional
        The index of the column of X that replaces y as the outcome.

    Returns
    -------
    Pooled
    """
    check_imputation_count(len(completions))
    left_side = ""
    if outcome_column is not None:
        left_side = f"{quote_name(str(completions.table.columns[outcome_column].name))} ~ "
        completions = move_column_to_outcome(completions, outcome_column, model)
        # A column is imputed from the main effects of the others.
        imputation_model = imputation_model and replace(
            model, formula=None, survey=imputation_model.survey
        )
    fits = ModelFits(completions, model, row_masks)
    bound = fits.bound
    estimates, notes = fits.get_estimates()
    if imputation_model:
        differences = find_incompatibilities(completions, imputation_model, model)
        if row_masks is not None:
            differences += find_unspanned_subgroup_terms(
                completions, imputation_model, bound, row_masks
            )
        if differences:
            target = "zero" if row_masks is None else "zero, or toward those of all rows"
            notes.append(
                f"The imputation model lacked {', '.join(differences)}, so the estimates may be "
                f"biased toward {target}. Impute again under a model that contains the analysis "
                "model."
            )
    emit_warnings(notes, stacklevel=3)
    labels = ModelLabels(
        bound.family.name,
        left_side + bound.formula.text,
        model.format_options(),
        describe_categories(bound.outcome),
        bound.family.ratio_name,
        details=_describe_sample(fits),
    )
    return Pooled(estimates, labels, notes=notes, fits=fits)


def _describe_sample(fits: ModelFits) -> tuple[str, ...]:
    """Return the printout lines for a subgroup, a survey design and sandwich errors."""
    model, counts, lines = fits.bound.model, fits.row_masks.sum(axis=1), []
    if not fits.row_masks.all():
        count = f"{counts.min():,}" + (
            f" to {counts.max():,}" if counts.max() > counts.min() else ""
        )
        lines.append(f"Rows: {count} of {fits.row_masks.shape[1]:,}")
    if model.survey is not None:
        roles = ", ".join(f"{role} {name}" for role, name in model.survey.get_roles().items())
        df = min(fit.df_residual for fit in fits.fits)
        lines.append(f"Survey: {roles}; linearised errors on {df:,.0f} design degrees of freedom")
    elif fits.estimator.is_sandwich:
        lines.append(f"Standard errors: {model.cov_type}")
    return tuple(lines)
