//! `report`, `show`, and the SQL tables of the documentation.

mod sql;
