//! The built-in functions and operators whose results follow from their arguments alone.
//!
//! Some read the time zone or the SQL mode, which every session of ours sets to the same value.

use crate::config::Engine;

const EVERYWHERE: &str = "abs ceil ceiling coalesce concat concat_ws exp floor length ln log \
    log10 lower ltrim mod nullif octet_length pow power replace round rtrim sign sqrt substr \
    substring trim upper";

const POSTGRES: &str = "array_length array_lower array_position array_to_string array_upper \
    ascii bit_length btrim cardinality char_length character_length chr date date_part date_trunc \
    decode div encode family greatest host initcap isempty isfinite json_array_length \
    json_extract_path json_extract_path_text json_typeof jsonb_array_length jsonb_exists \
    jsonb_extract_path jsonb_extract_path_text jsonb_path_exists jsonb_path_match jsonb_typeof \
    least left lower_inf lpad masklen md5 num_nonnulls num_nulls regexp_like regexp_match \
    regexp_replace repeat reverse right rpad sha256 split_part starts_with string_to_array strpos \
    translate trunc upper_inf";

/// Only what both MySQL and MariaDB have, since a plug-in may take a name that one of them lacks.
/// It ends with the aggregate and window functions, which only a view can hold.
const MYSQL: &str = "adddate ascii bin bit_count bit_length char_length character_length conv \
    crc32 date date_add date_sub datediff day dayofmonth dayofweek dayofyear elt field \
    find_in_set from_base64 greatest hex hour if ifnull inet6_aton inet6_ntoa inet_aton inet_ntoa \
    instr isnull json_array json_contains json_contains_path json_depth json_extract json_keys \
    json_length json_object json_overlaps json_quote json_search json_type json_unquote \
    json_valid json_value last_day lcase least left locate lpad md5 mid minute month quarter \
    regexp_instr regexp_replace regexp_substr repeat reverse right rpad second sha sha1 sha2 \
    strcmp subdate substring_index to_base64 to_days truncate ucase unhex weekday year \
    avg bit_and bit_or count dense_rank first_value group_concat json_arrayagg json_objectagg lag \
    last_value lead max min rank row_number sum";

/// With the aggregate and window functions, which only a view can hold.
const SQLITE: &str = "acos asin atan atan2 avg bm25 char cos count cume_dist degrees dense_rank \
    first_value format glob group_concat hex highlight if ifnull iif instr json json_array \
    json_array_length json_extract json_group_array json_group_object json_insert json_object \
    json_patch json_quote json_remove json_replace json_set json_type json_valid jsonb \
    jsonb_extract lag last_value lead like likelihood likely log2 max min nth_value ntile \
    percent_rank printf quote radians rank row_number sin snippet soundex string_agg sum tan \
    total trunc typeof unhex unicode unlikely zeroblob";

/// Those of MySQL's and SQLite's that are aggregates. A view that calls an unlisted function is not followed.
const AGGREGATES: &str = "avg bit_and bit_or count group_concat json_arrayagg json_group_array \
    json_group_object json_objectagg max min string_agg sum total";

const OPERATORS: &str = "+ - * / % || < <= = <> >= > & | ^ ~ << >> -> ->> AND OR NOT";

fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

pub fn is_pure_function(engine: Engine, name: &str) -> bool {
    let own = match engine {
        Engine::Postgres => POSTGRES,
        Engine::MySql => MYSQL,
        Engine::Sqlite => SQLITE,
    };
    lists(EVERYWHERE, name) || lists(own, name)
}

pub fn is_aggregate(name: &str) -> bool {
    lists(AGGREGATES, name)
}

pub fn is_pure_operator(engine: Engine, operator: &str) -> bool {
    let own = match engine {
        Engine::Postgres => "# && ~* !~ !~* ~~ ~~* !~~ !~~* ^@ #> #>> @> <@ #- @? ? ?& ?| &< &>",
        Engine::MySql => "<=> && ! XOR DIV",
        Engine::Sqlite => "GLOB MATCH IS",
    };
    lists(OPERATORS, operator) || lists(own, operator) || operator == "IS NOT"
}

/// Whether the grammar takes this word for a call, even where a column has the same name.
pub fn is_bare_function(engine: Engine, word: &str) -> bool {
    let own = match engine {
        Engine::Postgres => {
            "current_catalog current_role current_schema current_user localtime localtimestamp \
             session_user system_user user"
        }
        Engine::MySql => {
            "current_path current_role current_user localtime localtimestamp utc_date utc_time \
             utc_timestamp"
        }
        Engine::Sqlite => "",
    };
    lists("current_date current_time current_timestamp", word) || lists(own, word)
}

/// Where the time stands among the arguments, if this is one of SQLite's date functions.
pub fn sqlite_time_argument(name: &str) -> Option<usize> {
    match name {
        "date" | "time" | "datetime" | "julianday" | "unixepoch" => Some(0),
        "strftime" => Some(1),
        _ => None,
    }
}
