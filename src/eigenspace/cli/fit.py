"""`eigenspace fit`."""

from typing import Annotated

from typer import Option

from eigenspace.cli import explaining, options
from eigenspace.cli import kernel as kernels
from eigenspace.cli.console import progress
from eigenspace.cli.reading import open_data, with_reading_options
from eigenspace.sources.read_options import ReadOptions


@with_reading_options
def fit(
    data: options.Data,
    reading: ReadOptions,
    components: options.Components = None,
    scale: options.Scale = False,
    output: options.SaveModel = None,
    scores: Annotated[
        options.Location | None,
        Option(
            metavar="FILE",
            parser=options.location,
            help="Write the scores of the rows to this file.",
        ),
    ] = None,
    vector: options.Vector = None,
    as_json: options.Json = False,
    missing: options.Missing = options.Policy.drop,
    center: options.Center = True,
    whiten: options.Whiten = False,
    ddof: options.Ddof = 1,
    solver: Annotated[
        str, Option(metavar="NAME", help="auto, covariance, dual, krylov or svd.")
    ] = "auto",
    device: options.Device = None,
    preprocess: options.Preprocess = None,
    scale_by: options.ScaleBy = None,
    clip: options.Clip = None,
    feature_weight: options.FeatureWeight = None,
    robust: options.Robust = False,
    support: options.Support = None,
    rotate: options.Rotate = None,
    normalize: options.Normalize = None,
    by: options.By = None,
    lags: options.Lags = None,
    report: explaining.Page = None,
    tables: explaining.Folder = None,
    table: explaining.Name = None,
    maps: explaining.Maps = None,
    kernel: kernels.Kernel = None,
    gamma: kernels.Gamma = None,
    degree: kernels.Degree = None,
    coef0: kernels.Coef0 = None,
    landmarks: kernels.Landmarks = None,
) -> None:
    """Find the principal components of a table."""
    from eigenspace.cli.maps import check_maps, write_maps
    from eigenspace.cli.model_file import save_fit
    from eigenspace.cli.outputs import check_model_name
    from eigenspace.cli.results import write_scores
    from eigenspace.cli.summary import note_omissions, print_summary
    from eigenspace.cli.variants import Variant
    from eigenspace.io.writing import table_format
    from eigenspace.models.base import Model
    from eigenspace.pca.fit import fit as fit_model
    from eigenspace.pca.settings import Settings
    from eigenspace.pca.spectrum import Spectrum
    from eigenspace.sources.device import on_device
    from eigenspace.sources.grid import COSLAT
    from eigenspace.sources.provenance import NO_PROVENANCE
    from eigenspace.sources.source import WIDEST_EXACT, Source

    wanted = options.parse_components(components)
    steps, weights = options.parse_list(preprocess), options.parse_numbers(feature_weight)
    scaling = options.parse_scale(scale, scale_by)
    settings = Settings(
        wanted, center, scaling, whiten, ddof, solver, missing.value, steps, clip, weights
    )
    if weights != COSLAT:  # that needs the grid
        settings = settings.checked()
    shape = {"gamma": gamma, "degree": degree, "coef0": coef0, "n_landmarks": landmarks}
    nonlinear = kernels.kernel_settings(settings, kernel, decodes=output is not None, **shape)
    variant = Variant(robust, support, rotate, normalize).checked(
        wanted, kernel=kernel, by=by, lags=lags
    )
    if scores or vector:
        table_format(scores, vector)
    explanation = explaining.Explanation(report, tables, table)
    explanation.check_names(as_json)
    if by or lags:
        from eigenspace.cli import grouped
        from eigenspace.grouped.rows import Keying
        from eigenspace.grouped.settings import GroupSettings

        grouped.refuse(
            kernel=kernel,
            clip=clip,
            scale_by=scale_by,
            feature_weight=feature_weight,
            no_center=not center,
            solver=solver != "auto",
        )
        grouped.refuse(device=device, tables=tables, table=table, maps=maps)
        own = GroupSettings(wanted, scale, whiten, ddof, missing.value, steps, lags or 0)  # type: ignore[arg-type]
        keep = bool(scores or report)
        empty, source = grouped.Grouped.start(own, Keying(by), data, reading, keep=keep)
        explanation.check_outputs(source.paths, output, scores)
        check_model_name(output)
        fitted = empty.fitted(source)
        if output:
            fitted.save(output)
        if scores:
            fitted.write_scores(source, scores, vector)
        if report:
            fitted.write_report(report, source)
        fitted.print_summary(as_json=as_json, source=source)
        return
    rereads = scores is not None or landmarks is not None or explanation.is_wanted
    source = open_data(data, reading, keep=rereads, summarized=table is None and not as_json)
    explanation.check_outputs(source.paths, output, scores, maps)
    grid = source.provenance.reading.grid
    check_maps(maps, grid, is_linear=not nonlinear)
    on_grid = settings.on_grid(grid).checked()
    check_model_name(output)
    if (
        output and not (nonlinear or variant) and source.n_columns <= WIDEST_EXACT
    ):  # it can be updated
        source = source.tracking(NO_PROVENANCE, skip=False)

    def fit_and_save(prepared: Source) -> tuple[Model, Spectrum | None]:
        rows = on_device(prepared, device)
        if nonlinear:
            return kernels.fit_and_save(rows, nonlinear, output, source.provenance.reading), None
        if variant:
            return variant.fit_and_save(rows, on_grid, output, source), None
        result = fit_model(rows, on_grid, resumable=output is not None)
        if output:
            save_fit(output, result, settings, source.provenance)
        return result.model, result.spectrum

    with progress(source, "Fitting"):
        prepared, (model, spectrum) = source.fitted(fit_and_save)
    rows = model.preprocessor.applied_to(source)
    if scores:
        write_scores(model, rows, missing, scores, device, vector, prepared)
    if maps:
        write_maps(maps, model, grid)
    if explanation.is_wanted:
        explanation.give(model, rows, missing, is_chosen=wanted is not None, spectrum=spectrum)
    if table is None:
        print_summary(model, as_json=as_json, set_aside=source.set_aside, notes=source.notes)
    else:
        note_omissions(model, source.set_aside)
