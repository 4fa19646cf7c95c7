# Two replicas of `cordon serve`, whose sandboxes are pods in the namespace that role.yaml has prepared.
# docs/serve-cluster.md has the steps. Set the two images and the domain.
#
# The replicas have a namespace of their own, since their role can enter any pod of the sandboxes'.
apiVersion: v1
kind: Namespace
metadata:
  name: cordon-serve
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cordon-serve, namespace: cordon-serve}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cordon-serve, namespace: cordon}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cordon}
subjects:
  - {kind: ServiceAccount, name: cordon-serve, namespace: cordon-serve}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cordon, namespace: cordon-serve}
data:
  config.json: |
    {
      "backend": "kubernetes",
      "backends": { "kubernetes": { "namespace": "cordon", "image": "docker.io/library/python:3.12", "ready": 2 } },
      "plugins": { "serve": {
        "listen": "0.0.0.0:8790",
        "plain_http": true,
        "domain": "sandboxes.example.com",
        // One for each of the StatefulSet's replicas. The final dot spares the search of other domains.
        "replicas": [
          "cordon-0.replicas.cordon-serve.svc.cluster.local.:8790",
          "cordon-1.replicas.cordon-serve.svc.cluster.local.:8790"
        ],
        "key_file": "/run/key/key",
        "state": "/state/serve",
        "max_stored": "8G",
        // The backend keeps the ready pods, which all replicas share.
        "ready": 0
      } }
    }
---
# For clients.
apiVersion: v1
kind: Service
metadata: {name: cordon, namespace: cordon-serve}
spec:
  selector: {app.kubernetes.io/name: cordon-serve}
  ports:
    - {name: http, port: 8790}
---
# For the replicas. One that cannot make sandboxes still answers for those that it has.
apiVersion: v1
kind: Service
metadata: {name: replicas, namespace: cordon-serve}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: cordon-serve}
  ports:
    - {name: http, port: 8790}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cordon, namespace: cordon-serve}
spec:
  replicas: 2
  serviceName: replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: cordon-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cordon-serve}
    spec:
      serviceAccountName: cordon-serve
      enableServiceLinks: false
      # The time to save every sandbox's files.
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: cordon-serve}
      containers:
        - name: cordon
          image: localhost/cordon:latest
          imagePullPolicy: IfNotPresent
          args: [serve, --config, /run/config/config.json, --replica-index, $(INDEX)]
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          ports:
            - {name: http, containerPort: 8790}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          # /health gives 503 while no sandbox can be made. A restart would not fix that, and would end those that run.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 30
          # The server answers once it has opened a first sandbox, which may have an image to pull.
          startupProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 2
            failureThreshold: 450
          livenessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: config, mountPath: /run/config, readOnly: true}
            - {name: key, mountPath: /run/key, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: home, mountPath: /var/lib/cordon}
            - {name: uploads, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: cordon}
        - name: key
          secret: {secretName: cordon, defaultMode: 0440}
        - name: home
          emptyDir: {}
        - name: uploads
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        # More than max_stored, since a server that is stopping saves its sandboxes beyond that.
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: cordon, namespace: cordon-serve}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: cordon-serve}
---
# Only the replicas, and namespaces with this label, may call. The way out stays open: sandboxes' allowed traffic leaves
# from here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: cordon-serve, namespace: cordon-serve}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: cordon-serve}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: cordon-serve}
        - namespaceSelector:
            matchLabels: {cordon/client: "true"}
      ports:
        - {port: 8790}
