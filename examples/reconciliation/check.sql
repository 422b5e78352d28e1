SELECT sum(difference) = (SELECT sum(gross) FROM (SELECT DISTINCT settlement_id, net::DECIMAL + fee::DECIMAL AS gross
                                                  FROM settlements))
                         - (SELECT sum(amount::DECIMAL) FROM payments)
  AS "the breaks explain the whole gap between the two ledgers, to the cent"
FROM breaks;

-- From the list of faults, not by matching. A repeated message is no break, and a slow settlement is two.
CREATE VIEW expected_breaks AS
WITH known AS (
  SELECT DISTINCT reference, fault, settlement_id, amount::DECIMAL AS paid, net::DECIMAL + fee::DECIMAL AS settled
  FROM faults LEFT JOIN payments USING (reference) LEFT JOIN settlements ON reference = 'PAY-' || settlement_id)
SELECT reference, NULL AS settlement_id, 'not settled' AS problem, -paid AS difference
FROM known WHERE fault IN ('lost', 'slow')
UNION ALL SELECT reference, settlement_id, 'no such payment', settled FROM known WHERE fault IN ('stray', 'slow')
UNION ALL SELECT reference, settlement_id, 'wrong amount', -0.01 FROM known WHERE fault = 'short';
