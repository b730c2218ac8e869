# Helm keeps a release's history in Secrets, and a rollback writes every kind of object that its
# chart has. Add the kinds that your charts have beyond these, and remove those that they lack.
apiVersion: v1
kind: ServiceAccount
metadata: {{ name: countersign, namespace: "{namespace}" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ name: countersign-helm, namespace: "{namespace}" }}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps, services, serviceaccounts, persistentvolumeclaims]
    verbs: &write [get, list, watch, create, update, patch, delete]
  - {{ apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: *write }}
  - {{ apiGroups: [batch], resources: [jobs, cronjobs], verbs: *write }}
  - {{ apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies], verbs: *write }}
  - {{ apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: *write }}
  - {{ apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *write }}
  - {{ apiGroups: ["", apps], resources: [pods, replicasets], verbs: [get, list, watch] }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ name: countersign-helm, namespace: "{namespace}" }}
roleRef: {{ apiGroup: rbac.authorization.k8s.io, kind: Role, name: countersign-helm }}
subjects:
  - {{ kind: ServiceAccount, name: countersign, namespace: "{namespace}" }}
