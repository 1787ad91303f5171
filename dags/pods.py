"""A step in a Kubernetes pod, through Airflow's provider."""

import copy
from typing import Any

from airflow.providers.cncf.kubernetes.callbacks import KubernetesPodOperatorCallback
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import get_current_context
from kubernetes.client import V1EnvVar, V1ResourceRequirements

from .runners import Step, crashed, parse_outcome


def run_pod(step: Step, options: dict[str, Any], gpus: int) -> dict[str, Any]:
    outcomes: list[dict[str, Any]] = []

    class ReadOutcome(KubernetesPodOperatorCallback):
        @staticmethod
        def progress_callback(*, line: str, **_: Any) -> None:
            outcomes.extend(filter(None, [parse_outcome(line)]))

    context, options = get_current_context(), copy.deepcopy(options)
    if gpus:
        resources = options.setdefault("container_resources", V1ResourceRequirements())
        resources.limits = (resources.limits or {}) | {"nvidia.com/gpu": str(gpus)}
    defaults = {"name": f"coclick-{step.name.replace('_', '-')}", "log_pod_spec_on_failure": False}
    # A pod that an earlier try left may have been stopped half way, and the ledger knows what remains to do.
    fixed = {"get_logs": True, "do_xcom_push": False, "reattach_on_restart": False, "callbacks": [ReadOutcome]}
    pod = KubernetesPodOperator(
        task_id=context["ti"].task_id,
        cmds=["coclick"],
        arguments=list(map(_literal, step.arguments)),
        **defaults | options | fixed,
    )
    pod.env_vars = [
        *pod.env_vars,
        *(V1EnvVar(name, _literal(text)) for name, text in step.variables_with_files().items()),
    ]
    try:
        pod.execute(context)
    except Exception as error:
        return outcomes[-1] if outcomes else crashed(str(error).partition("\n")[0])
    return outcomes[-1] if outcomes else crashed("its pod's log has none")


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME) in arguments and variables."""
    return text.replace("$", "$$")
