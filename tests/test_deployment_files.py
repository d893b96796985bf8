"""Tearing down a deployment keeps the uploaded voices."""

from pathlib import Path

import yaml

DOCKER_DIRECTORY = Path(__file__).parents[1] / "docker"


def load_documents(name):
    return list(yaml.safe_load_all((DOCKER_DIRECTORY / name).read_text()))


def test_kustomization_owns_no_volume_claim():
    (kustomization,) = load_documents("kustomization.yaml")
    resources = [resource for name in kustomization["resources"] for resource in load_documents(name)]
    assert not {resource["kind"] for resource in resources} & {"PersistentVolumeClaim", "Namespace"}
    pods = [
        resource["spec"]["template"]["spec"] for resource in resources if resource["kind"] == "Deployment"
    ]
    claims = [volume.get("persistentVolumeClaim") for pod in pods for volume in pod.get("volumes", [])]
    declared_names = {claim["metadata"]["name"] for claim in load_documents("kubernetes/volumes.yaml")}
    assert {claim["claimName"] for claim in claims if claim} == declared_names


def test_compose_data_volume_is_external():
    (compose,) = load_documents("compose.yaml")
    assert "data:/data" in compose["services"]["gateway"]["volumes"]
    assert compose["volumes"]["data"]["external"] is True
