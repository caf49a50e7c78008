apiVersion: apps/v1
kind: Deployment
metadata:
  name: benchyard-server
spec:
  replicas: 2
  # An old release must not write to a schema that a new one has migrated.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: benchyard-server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: benchyard-server
    spec:
      automountServiceAccountToken: false
      # A Service called "benchyard" would otherwise set BENCHYARD_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: benchyard-server
      containers:
        - name: server
          image: benchyard-server
          envFrom:
            - configMapRef:
                name: benchyard-server
            # BENCHYARD_DATABASE and PGPASSWORD
            - secretRef:
                name: benchyard-database
          ports:
            - name: http
              containerPort: 8000
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          # Not /healthz: a restart cures neither a long migration nor a database that is down.
          livenessProbe:
            tcpSocket:
              port: http
            initialDelaySeconds: 30
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: benchyard-server
spec:
  selector:
    app.kubernetes.io/name: benchyard-server
  ports:
    - name: http
      port: 8000
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: benchyard-server
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: benchyard-server
