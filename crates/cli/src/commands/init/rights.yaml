---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ name: {account}, namespace: "{namespace}" }}
rules:
  - {{ apiGroups: [apps], resources: [deployments], verbs: [{verbs}] }}
  - {{ apiGroups: [apps], resources: [replicasets], verbs: [get, list] }}
  - {{ apiGroups: [""], resources: [pods, pods/log], verbs: [get, list] }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ name: {account}, namespace: "{namespace}" }}
roleRef: {{ apiGroup: rbac.authorization.k8s.io, kind: Role, name: {account} }}
subjects:
  - {{ kind: ServiceAccount, name: {account}, namespace: "{home}" }}
