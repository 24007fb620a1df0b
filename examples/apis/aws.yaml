# AWS names the operation in a header (DynamoDB), a form field (EC2), or the method and query (S3).
# Requests are forwarded as they came, so their signatures stay valid.
# Set AWS_ACCOUNT_ID_ENDPOINT_MODE=disabled in the agent, or declare your account's DynamoDB host too.
apiVersion: callward.dev/v1alpha1
kind: ToolPolicy
metadata:
  name: cloud-agent
spec:
  podSelector:
    matchLabels: {app: cloud-agent}
  servers:
    - name: dynamodb
      protocol: http
      url: https://dynamodb.us-east-1.amazonaws.com
      dataClass: internal
      tools: # an operation that no `when` takes is denied
        - name: read_items
          method: POST
          path: /
          when: headers['x-amz-target'].matches('^DynamoDB_20120810[.](GetItem|Query|Scan)$')
          action: read
        - name: write_item
          method: POST
          path: /
          when: headers['x-amz-target'].matches('^DynamoDB_20120810[.](PutItem|UpdateItem)$')
        - name: delete_item
          method: POST
          path: /
          when: headers['x-amz-target'] == 'DynamoDB_20120810.DeleteItem'
          action: delete

    - name: ec2 # its clients expect XML, so they report a refusal as a parse error that quotes it
      protocol: http
      url: https://ec2.us-east-1.amazonaws.com
      dataClass: internal
      tools:
        - {name: describe, method: POST, path: /, when: "args.Action.startsWith('Describe')", action: read}
        - {name: reboot, method: POST, path: /, when: "args.Action == 'RebootInstances'", domain: cloud}
        - {name: terminate, method: POST, path: /, when: "args.Action == 'TerminateInstances'", action: delete}

    - name: any-bucket
      protocol: http
      url: https://*.s3.amazonaws.com # other people's buckets too, so this only reads
      dataClass: internal
      tools:
        - {name: read_object, method: GET, path: "/{*key}"}

    - name: reports # an exact host wins over the wildcard
      protocol: http
      url: https://acme-reports.s3.amazonaws.com
      dataClass: internal
      tools:
        - {name: read_report, method: GET, path: "/{*key}"}
        - name: write_report
          method: PUT
          path: /{*key}
          when: query.all(name, name == 'x-id') # not ?acl, ?policy or any other setting
        - {name: delete_report, method: DELETE, path: "/{*key}"}

  rules:
    - name: no-sharing
      match: {tools: [write_report]}
      when: headers.exists(name, name == 'x-amz-acl' || name.startsWith('x-amz-grant-'))
      decision: deny
      message: Upload the report without an ACL.
