# A StatefulSet, so that each worker's spool and build cache outlive its pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: benchyard-worker
spec:
  replicas: 1
  serviceName: benchyard-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: benchyard-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: benchyard-worker
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Gives the pod an init process, which reaps what a killed build leaves behind.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: worker
          image: benchyard-worker
          args: [--config, /etc/benchyard/worker.toml, --suite, cub, --gpu, all, --jobs-only]
          envFrom:
            # BENCHYARD_TOKEN
            - secretRef:
                name: benchyard-worker
          livenessProbe:
            exec:
              command: [nvidia-smi, --list-gpus]
            periodSeconds: 300
            timeoutSeconds: 30
          resources:
            # Whole cores, and limits alone: the static CPU policy then keeps other pods off them.
            limits:
              cpu: "4"
              memory: 16Gi
              nvidia.com/gpu: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: home
              mountPath: /var/lib/benchyard
            - name: config
              mountPath: /etc/benchyard
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: benchyard-worker
  volumeClaimTemplates:
    - metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
