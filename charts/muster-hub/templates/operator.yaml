{{- /* Written by `make charts`, from deploy/charts.py. */ -}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: muster
  name: muster-cluster-manager
  namespace: {{ .Release.Namespace | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: muster
  name: muster-cluster-manager
rules:
- apiGroups:
  - operator.open-cluster-management.io
  resources:
  - clustermanagers
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - operator.open-cluster-management.io
  resources:
  - clustermanagers/status
  verbs:
  - patch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - namespaces
  - serviceaccounts
  - secrets
  - configmaps
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - list
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterroles
  - roles
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - escalate
  - bind
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - clusterrolebindings
  - rolebindings
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - pods
  - persistentvolumeclaims
  - services
  - secrets
  - configmaps
  - serviceaccounts
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - deployments
  - statefulsets
  - daemonsets
  verbs:
  - list
- apiGroups:
  - batch
  resources:
  - jobs
  - cronjobs
  verbs:
  - list
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - cluster.open-cluster-management.io
  resources:
  - managedclusters
  - managedclustersetbindings
  verbs:
  - get
  - list
  - watch
  - create
- apiGroups:
  - work.open-cluster-management.io
  resources:
  - manifestworks
  - manifestworkreplicasets
  verbs:
  - list
  - create
- apiGroups:
  - addon.open-cluster-management.io
  resources:
  - clustermanagementaddons
  verbs:
  - create
- apiGroups:
  - fleet.muster.dev
  resources:
  - joinrequests
  verbs:
  - create
- apiGroups:
  - addon.open-cluster-management.io
  resources:
  - managedclusteraddons
  verbs:
  - list
- apiGroups:
  - cluster.open-cluster-management.io
  resourceNames:
  - default
  - global
  resources:
  - managedclustersets
  verbs:
  - get
  - delete
- apiGroups:
  - cluster.open-cluster-management.io
  resourceNames:
  - global
  resources:
  - managedclustersetbindings
  verbs:
  - patch
  - delete
- apiGroups:
  - cluster.open-cluster-management.io
  resourceNames:
  - global
  resources:
  - managedclustersets/bind
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: muster
  name: muster-cluster-manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: muster-cluster-manager
subjects:
- kind: ServiceAccount
  name: muster-cluster-manager
  namespace: {{ .Release.Namespace | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app: cluster-manager
    app.kubernetes.io/name: muster
    fleet.muster.dev/role: cluster-manager-operator
  name: muster-cluster-manager
  namespace: {{ .Release.Namespace | toJson }}
spec:
  replicas: 1
  selector:
    matchLabels:
      fleet.muster.dev/role: cluster-manager-operator
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      labels:
        app: cluster-manager
        app.kubernetes.io/name: muster
        fleet.muster.dev/role: cluster-manager-operator
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/os
                operator: In
                values:
                - linux
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  fleet.muster.dev/role: cluster-manager-operator
              topologyKey: topology.kubernetes.io/zone
            weight: 70
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  fleet.muster.dev/role: cluster-manager-operator
              topologyKey: kubernetes.io/hostname
            weight: 30
      containers:
      - args: {{ concat (list "operator" "cluster-manager" "--health-address=[$(POD_IP)]:8000") .Values.operator.arguments | toJson }}
        env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        - name: MUSTER_IMAGE
          value: {{ .Values.image | toJson }}
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        image: {{ required "set image to the reference of Muster's image" .Values.image | toJson }}
        livenessProbe:
          failureThreshold: 12
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 10
          timeoutSeconds: 5
        name: cluster-manager-operator
        ports:
        - containerPort: 8000
          name: health
        readinessProbe:
          failureThreshold: 5
          httpGet:
            path: /readyz
            port: health
          periodSeconds: 2
          timeoutSeconds: 5
        resources: {{ .Values.operator.resources | toJson }}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /tmp
          name: tmp
      enableServiceLinks: false
      imagePullSecrets: {{ ternary (list (dict "name" "open-cluster-management-image-pull-credentials")) list (or .Values.existingPullSecret (ne .Values.pullSecret "")) | toJson }}
      nodeSelector: {{ .Values.operator.nodeSelector | toJson }}
      os:
        name: linux
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: muster-cluster-manager
      tolerations: {{ .Values.operator.tolerations | toJson }}
      volumes:
      - emptyDir: {}
        name: tmp
{{- if .Values.pullSecret }}
---
apiVersion: v1
data:
  .dockerconfigjson: {{ b64enc .Values.pullSecret | toJson }}
kind: Secret
metadata:
  labels:
    app.kubernetes.io/name: muster
  name: open-cluster-management-image-pull-credentials
  namespace: {{ .Release.Namespace | toJson }}
type: kubernetes.io/dockerconfigjson
{{- end }}
