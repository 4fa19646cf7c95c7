# What the kubernetes backend needs in its namespace: an account with the least role, and network policies.
#
#   kubectl create namespace cordon
#   kubectl label namespace cordon pod-security.kubernetes.io/enforce=restricted
#   kubectl apply --namespace cordon --filename role.yaml
#
# Whoever has the role can enter any pod of the namespace, so keep other work out of it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cordon
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cordon
rules:
  # `patch` takes a ready pod, and closes a probe's network. `list` finds ready and finished pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  # An exec over WebSocket is a `get`. Newer clusters ask for `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # Only events say why a node cannot set a pod up.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # When a policy changes, Cordon proves again that the network is closed.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cordon
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cordon
subjects:
  - kind: ServiceAccount
    name: cordon
---
# No traffic in or out. Allowlists and secrets travel on the exec stream, which needs none.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cordon-closed
spec:
  podSelector:
    matchLabels: {cordon/network: closed}
  policyTypes: [Ingress, Egress]
---
# The two pods that prove the policy above may reach each other, even where the namespace denies all by default.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cordon-probe
spec:
  podSelector:
    matchLabels: {cordon/network: probe}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/managed-by: cordon}
  egress:
    - to:
        - podSelector:
            matchLabels: {cordon/network: probe}
