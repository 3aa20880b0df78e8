-- A keyed digest of the last event, so that the gate can tell the chain that it left from one that was rewritten.
ALTER TABLE store ADD COLUMN head_seal BLOB;
