"""The pipeline of the `proxies` command."""

from faircatch.data.dataset.plan import LoadPlan, Purpose
from faircatch.pipeline.job import Job
from faircatch.pipeline.result_builder import Conclusion, build_result
from faircatch.reporting.findings.data import generate_data_findings, generate_proxy_findings
from faircatch.reporting.findings.summary import build_proxy_intro
from faircatch.reporting.results import ProxyResult
from faircatch.utils.startup import import_in_background


def run_proxies(job: Job, within: str | None) -> ProxyResult:
    """Return the fraud rates by group for `job`, also stratified by the column `within` if it is given."""
    import_in_background("faircatch.stats.intervals")
    dataset = job.load_dataset(LoadPlan(Purpose.COUNTING, within=within))
    from faircatch.analyses.proxies import analyse_proxies

    proxies = analyse_proxies(dataset)
    data = dataset.summary
    findings = [*generate_proxy_findings(proxies, data), *generate_data_findings(data)]
    conclusion = Conclusion(dataset.spec, data, build_proxy_intro(data, proxies, findings), findings)
    return build_result(job, ProxyResult, conclusion, {"within": within}, command="proxies", proxies=proxies)
