INSERT INTO products (name, cents) VALUES ('anchor', 4500), ('compass', 1250), ('rope', 300);
