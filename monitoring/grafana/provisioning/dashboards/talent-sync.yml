apiVersion: 1
providers:
  - name: talent-sync
    type: file
    options:
      path: /etc/grafana/dashboards
