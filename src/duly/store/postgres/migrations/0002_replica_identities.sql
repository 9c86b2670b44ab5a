-- PostgreSQL refuses to delete from a published table that has no replica identity, and these two have no key.
alter table $ns.tallies replica identity full;
alter table $ns.bells replica identity full;
