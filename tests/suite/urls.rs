//! Database URLs in the forms that other tools give them.
