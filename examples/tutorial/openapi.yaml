openapi: 3.1.0
info: {title: Shop, version: "1"}
servers:
  - url: http://localhost:8765
paths:
  /orders/{id}:
    get:
      operationId: get_order
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer}}
  /refunds:
    post:
      operationId: refund
      summary: Pay an order's money back
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [order, amount]
              properties:
                order: {type: integer}
                amount: {type: integer, minimum: 1}
