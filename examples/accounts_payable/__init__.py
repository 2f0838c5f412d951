"""An accounts-payable service: upload an invoice, and an agent pays it once a manager has approved."""
