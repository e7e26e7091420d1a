-- A row lives on the AMP, a process with its own storage, that the hash of its primary index names.
SELECT customer_id, name, HASHAMP(HASHBUCKET(HASHROW(customer_id))) AS amp
FROM customers WHERE customer_id <= 5 ORDER BY customer_id;

-- So the rows spread evenly. This is what each AMP really holds.
SELECT Vproc, RowCount, CurrentPerm FROM DBC.TableSizeV WHERE TableName = 'orders' ORDER BY Vproc;

-- A lookup by primary index goes to one AMP, however many there are.
EXPLAIN SELECT * FROM orders WHERE customer_id = 42;

SELECT * FROM orders WHERE customer_id = 42 ORDER BY order_id;

-- Customers and orders have the same primary index, so joining them moves no rows between AMPs.
EXPLAIN SELECT region, count(*) AS orders, sum(amount) AS revenue
FROM customers JOIN orders USING (customer_id) GROUP BY region;

SELECT region, count(*) AS orders, sum(amount) AS revenue
FROM customers JOIN orders USING (customer_id) GROUP BY region ORDER BY revenue DESC;
