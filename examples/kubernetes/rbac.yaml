# All that the gate needs in order to list, release, roll back, restart and scale the Deployments of
# one namespace. Only `deploy.services` needs `list` on deployments.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: countersign, namespace: production }
rules:
  - { apiGroups: [apps], resources: [deployments], verbs: [get, list, patch] }
  - { apiGroups: [apps], resources: [replicasets], verbs: [get, list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: countersign, namespace: production }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: countersign }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: countersign }
