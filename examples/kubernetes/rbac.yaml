# All that the gate needs in order to roll back the Deployments of one namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: countersign, namespace: production }
rules:
  - { apiGroups: [apps], resources: [deployments], verbs: [get, patch] }
  - { apiGroups: [apps], resources: [replicasets], verbs: [get, list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: countersign, namespace: production }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: countersign }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: countersign }
