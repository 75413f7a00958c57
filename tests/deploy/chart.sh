#!/usr/bin/env bash
# Installs and upgrades the chart on a kube-apiserver, then runs its pods' commands as processes and sweeps on them.
set -euo pipefail
# shellcheck source=tests/deploy/common.sh
source tests/deploy/common.sh

etcd --data-dir kube-etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380 >kube-etcd.log 2>&1 &
openssl genrsa -out accounts.key 2048 2>/dev/null
echo 'for-tests-only,admin,1,system:masters' >tokens.csv
kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
    --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens.csv --service-cluster-ip-range 10.0.0.0/24 \
    --service-account-issuer test --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    >apiserver.log 2>&1 &
export KUBECONFIG=$PWD/kubeconfig
kubectl config set-cluster test --server https://127.0.0.1:6443 --certificate-authority certs/apiserver.crt
kubectl config set-credentials admin --token for-tests-only
kubectl config set-context test --cluster test --user admin --namespace events
kubectl config use-context test
eventually kubectl create namespace events
kubectl label namespace events pod-security.kubernetes.io/warn=restricted

evgraft credentials init keys --host farm.events.svc --host '*.farm-orchestrator.events.svc'
kubectl create secret generic evgraft-server --from-file keys/server
kubectl create secret generic evgraft-worker --from-file keys/worker
chart=(farm "$root/deploy/helm" --set "image.repository=evgraft,artifacts.url=s3://bucket/farm,worker.slots=1")
for etcd in etcd.replicas=3 'etcd.endpoints={https://etcd:2379},etcd.tlsSecret=a,etcd.passwordSecret=b'; do
    helm template "${chart[@]}" --set "$etcd" | kubectl apply --dry-run=server --validate=strict --warnings-as-errors -f -
done
helm install "${chart[@]}"
etcd_key() { kubectl get secret farm-etcd --output 'jsonpath={.data.tls\.key}'; }
before=$(etcd_key)
helm upgrade "${chart[@]}" --set orchestrator.settings.lease_seconds=10
[ "$(etcd_key)" = "$before" ]

kubectl get statefulsets,deployments,secrets --output json | python3 "$root/tests/deploy/pods.py"
farm=(--server https://farm-orchestrator-1.farm-orchestrator.events.svc:7070 --config keys/admin/settings.toml)
eventually evgraft workers "${farm[@]}"
evgraft sweep run sweep.toml --out out "${farm[@]}"
