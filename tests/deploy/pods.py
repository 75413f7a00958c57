"""Stands in for a kubelet: starts each pod's command, with its arguments, settings and secrets, as a process.

A pod gets a loopback address and its name in /etc/hosts, its mounts become folders, and a folder replaces S3.
"""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

items = json.load(sys.stdin)["items"]
secrets = {item["metadata"]["name"]: item["data"] for item in items if item["kind"] == "Secret"}
owners = [item for item in items if item["kind"] != "Secret"]
replicas = [(owner, f"{owner['metadata']['name']}-{n}") for owner in owners for n in range(owner["spec"]["replicas"])]
addresses = {pod: f"127.0.1.{n}" for n, (_, pod) in enumerate(replicas, 1)}


def start(spec: dict[str, Any], pod: str) -> None:
    (container,) = spec["containers"]
    swaps = {"$(POD)": pod, "0.0.0.0": addresses[pod], "s3://bucket/farm": "artifacts"}
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        folder = Path(pod, mount["name"])
        folder.mkdir(parents=True)
        swaps[mount["mountPath"] + "/"] = f"{folder}/"
        if secret := volumes.get(mount["name"], {}).get("secret"):
            for name, data in secrets[secret["secretName"]].items():
                (folder / name).write_bytes(base64.b64decode(data))

    def local(text: str) -> str:
        for old, new in swaps.items():
            text = text.replace(old, new)
        return text

    settings = {variable["name"]: local(variable["value"]) for variable in container["env"] if "value" in variable}
    command = container.get("command", ["evgraft"]) + [local(argument) for argument in container["args"]]
    with Path(f"{pod}.log").open("w") as log:
        subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log)


names = [f"{addresses[pod]} {pod}.{owner['metadata']['name']}.events.svc\n" for owner, pod in replicas]
Path("hosts").write_text("127.0.0.1 localhost\n" + "".join(names))
subprocess.run(["mount", "--bind", "hosts", "/etc/hosts"], check=True)
for owner, pod in replicas:
    start(owner["spec"]["template"]["spec"], pod)
