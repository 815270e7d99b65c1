use std::{
    fs::File,
    io::{Seek, Write},
    os::fd::OwnedFd,
};

use super::*;

fn fields(key: &str, time: &str) -> Form {
    let name = |name: &str| (!name.is_empty()).then(|| name.to_owned());
    Form::Rows(Fields { key: name(key), time: name(time), ..Fields::default() }.into())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn check(text: impl AsRef<[u8]>, form: Form) -> Result<Input> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_ref())?;
    file.rewind()?;
    Input::check(Source::new("sample".into(), file)?, form, Rules::plain(3))
}

fn piped(text: impl AsRef<[u8]>, form: Form) -> Input {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(text.as_ref()).unwrap();
    drop(writer);
    Input::check(Source::new("pipe".into(), File::from(OwnedFd::from(reader))).unwrap(), form, Rules::plain(3)).unwrap()
}

fn records(input: Input) -> Vec<Record> {
    input.rows.map(|row| row.unwrap().record).collect()
}

fn values(text: &str) -> Vec<String> {
    let records = records(check(text, fields("", "")).unwrap());
    records.into_iter().map(|record| String::from_utf8(record.value.unwrap().into()).unwrap()).collect()
}

#[test]
fn every_delimiter_and_line_ending_gives_the_same_records() {
    let wanted = [
        Record::new(r#"{"id":7,"at":"2018-04-01 00:00:31","note":"a,b;\"c\"\nd"}"#)
            .with_key("7")
            .with_timestamp(1522540831000),
        Record::new(r#"{"id":null,"at":"2018-04-02","note":null}"#).with_timestamp(1522627200000),
    ];
    for delimiter in [",", ";", "\t"] {
        for (mark, end) in [("", "\n"), ("\u{feff}", "\r\n"), ("\n", "\r")] {
            let rows = ["id|\"at\"|note", "7|2018-04-01 00:00:31|\"a,b;\"\"c\"\"\nd\"", "", "  ", "|2018-04-02|"];
            let text = mark.to_owned() + &rows.join(end).replace('|', delimiter);
            assert_eq!(records(check(&text, fields("ID", "at")).unwrap()), wanted, "{text:?}");
            assert_eq!(records(piped(&text, fields("id", "at"))), wanted, "{text:?}");
        }
    }
}

#[test]
fn a_column_has_one_type_and_numbers_keep_their_digits() {
    assert_eq!(
        values("money,id,zip,mixed\n900.00,12345678901234567890123,007,1\n -1e3 ,2,123,n/a\n"),
        [
            r#"{"money":900.00,"id":12345678901234567890123,"zip":"007","mixed":"1"}"#,
            r#"{"money":-1e3,"id":2,"zip":"123","mixed":"n/a"}"#
        ]
    );
}

#[test]
fn a_file_gives_the_same_records_however_it_was_saved() {
    let wanted = [
        r#"{"card":"007","name":"Jürgen €","amount":1234.50,"at":"2018-04-13"}"#,
        r#"{"card":"12","name":null,"amount":-0.05,"at":"2018-04-14"}"#,
    ];
    let plain = "card,name,amount,at\n007,Jürgen €,1234.50,2018-04-13\n12,,-0.05,2018-04-14\n";
    let german = "card;name;amount;at\r\n007;Jürgen €;1.234,50;2018-04-13\r\n12;;-0,05;2018-04-14\r\n";
    let texts = [
        plain.to_owned(),
        german.to_owned(),
        plain.replace("1234.50", "\"1,234.50\""),
        plain.replace(',', ", "),
        plain.replace(',', "|"),
        plain.replace('\n', ",\n"),
        plain.replace('\n', ",\n").replacen(",\n", "\n", 1),
        plain.replace("\n12", "\n,,,\ncard,name,amount,at\n12"),
        plain.replace("\n12", "\n\"card\",name,amount,at\n12"),
        german.replace("1.234,50", "+1 234,50"),
        format!("Payments, April 2018\n{plain}"),
        format!("sep=;\r\n{german}"),
        format!("Umsätze;;;\r\nKonto:;123;;\r\n;;;\r\n{german};;;\r\n"),
        wanted.join("\n"),
        format!("[{}]", wanted.join(", ")),
        format!("[\n  {}\n]\n", wanted.join(",\n").replace(",\"", ",\n    \"").replace("\":", "\": ")),
    ];
    let time = |day: i64| 1_523_577_600_000 + day * 86_400_000;
    let wanted = [
        Record::new(wanted[0]).with_key("007").with_timestamp(time(0)),
        Record::new(wanted[1]).with_key("12").with_timestamp(time(1)),
    ];
    for text in texts {
        let wide = |mark: &str, unit: fn(u16) -> [u8; 2]| {
            Vec::from_iter(format!("{mark}{text}").encode_utf16().flat_map(unit))
        };
        let saved = [
            text.clone().into_bytes(),
            format!("\u{feff}{text}").into_bytes(),
            wide("\u{feff}", u16::to_le_bytes),
            wide("\u{feff}", u16::to_be_bytes),
            wide("", u16::to_le_bytes),
            encoding_rs::WINDOWS_1252.encode(&text).0.into(),
        ];
        for bytes in saved.into_iter().flat_map(|bytes| [gzip(&bytes), bytes]) {
            let read = |form| records(check(&bytes, form).unwrap_or_else(|error| panic!("{text:?}: {error:#}")));
            assert_eq!(read(fields("CARD", "At")), wanted, "{text:?}");
            assert!(
                read(fields("", "")).into_iter().map(|it| it.value).eq(wanted.clone().map(|it| it.value)),
                "{text:?}"
            );
        }
        assert_eq!(records(piped(gzip(text.as_bytes()), fields("card", "at"))), wanted, "{text:?}");
    }
}

#[test]
fn other_rows_and_columns_settle_what_one_cell_leaves_open() {
    let first_time = |text| records(check(text, fields("", "at")).unwrap())[0].timestamp;
    assert_eq!(first_time("at\n01/02/1970\n13/02/1970\n"), Some(31 * 86_400_000));
    assert_eq!(first_time("at\n01/02/1970\n01/13/1970\n"), Some(86_400_000));
    assert_eq!(values("a\tb\n1,234\t0,5\n"), [r#"{"a":1.234,"b":0.5}"#]);
    assert_eq!(values("a\tb\n1,234\t0.5\n"), [r#"{"a":1234,"b":0.5}"#]);
    assert_eq!(values("a,ip\n1.234,192.168.100.200\n"), [r#"{"a":1.234,"ip":"192.168.100.200"}"#]);
    assert_eq!(values("price,tags\n9.99,\"1,2\"\n"), [r#"{"price":9.99,"tags":"1,2"}"#]);
    assert_eq!(values("\"id\", \"name\"\n1, \"Ann\"\n"), [r#"{"id":1,"name":"Ann"}"#]);
    assert_eq!(values("sum\n1,5\n2,5\n")[1], r#"{"sum":2.5}"#);
    let told =
        Fields { decimal: Some(Decimal::Comma), text: vec!["b".into()], header_line: Some(2), ..Fields::default() };
    assert_eq!(
        records(check("x;y\na;b\n1.234;1,5\n", Form::Rows(told.into())).unwrap()),
        [Record::new(r#"{"a":1234,"b":"1,5"}"#)]
    );
}

#[test]
fn a_row_of_empty_cells_is_blank_and_a_column_needs_no_name() {
    assert_eq!(values(",\na,b\n,\n1,\n"), [r#"{"a":1,"b":null}"#]);
    assert_eq!(values(",,a\n0,,x\n"), [r#"{"column 1":0,"a":"x"}"#]);
    assert_eq!(values("a\n\"\"\n\n"), [r#"{"a":null}"#]);
}

#[test]
fn a_key_does_not_depend_on_the_other_rows() {
    for text in ["card,n\n 7,1\n8,2\n", "card,n\n 7,1\nn/a,2\n"] {
        assert_eq!(records(check(text, fields("card", "")).unwrap())[0].key, Some("7".into()));
    }
}

#[test]
fn commas_in_the_text_do_not_hide_the_delimiter() {
    assert_eq!(values("name, first;sum\nDoe, J;1,5\n"), [r#"{"name, first":"Doe, J","sum":1.5}"#]);
    assert_eq!(values("note\na;b\n"), [r#"{"note":"a;b"}"#]);
}

#[test]
fn json_lines_pass_through_as_they_are() {
    let line = r#"{"id": 12345678901234567890123, "at": "1970-01-01T00:00:01Z", "sum": 1.10}"#;
    let wanted = Record::new(line).with_key("12345678901234567890123").with_timestamp(1000);
    assert_eq!(records(check(format!("\u{feff}\n{line}\r\n\n"), fields("id", "at")).unwrap()), [wanted]);
    assert_eq!(check("", fields("id", "")).unwrap().count, Some(0));
}

#[test]
fn absent_empty_and_the_text_null_stay_apart() {
    let lines = r#"{"key": null, "value": ""}
        {"key": "null", "value": {"base64": "/w=="}, "headers": [["h", null], ["h", "1"]], "partition": 2, "offset": 9}"#;
    let rows: Vec<_> = check(lines, Form::Records).unwrap().rows.map(Result::unwrap).collect();
    let mut second = Record::new(vec![0xff]).with_key("null").with_header("h", "").with_header("h", "1");
    second.headers[0].value = None;
    assert_eq!(
        rows,
        [
            Row { id: None, partition: None, record: Record::new("") },
            Row { id: None, partition: Some(2), record: second }
        ]
    );
}

#[test]
fn a_bad_file_is_refused_whole_with_its_cause() {
    let huge = format!("a,b\n1,2\n3,{}\n", "x".repeat(2 << 20));
    let cut = gzip(b"a,b\n1,2\n");
    let cases: [(&[u8], Form, &str); 28] = [
        (b"a,b\n1,2\n3\n", fields("", ""), "line 3: it has 1 cells"),
        (b"a,b\n1,\"2\n3,4\n", fields("", ""), "line 2: a quote is opened"),
        (b"a,b\n1,\"x\n2,y\n3,\"z\"\n", fields("", ""), "line 2: a quote is opened"),
        (b"a,b\r\n1,2\r\n3\r\n", fields("", ""), "line 3: it has 1 cells"),
        (b"a,b\n\n1,\"x\ny\"\n\n3\n", fields("", ""), "line 6: it has 1 cells"),
        (b"Sales\nregion,2017,2018\nnorth,1,2\n", fields("", ""), "--header-line"),
        (b"item;count\na;1.234\nb;950\n", fields("", ""), "--decimal"),
        (b"[[1,2],[3,4]]", fields("", ""), "something other than a JSON object"),
        (b"a,a\n1,2\n", fields("", ""), "two columns are named \"a\""),
        (b"a,b\n1,2\n", fields("c", ""), "no field \"c\": choose from [\"a\", \"b\"]"),
        (
            b"a,b\n1,01/02/2024\n",
            fields("", "b"),
            "line 2: b is \"01/02/2024\": either number could be the month: give --time-format",
        ),
        (b"a,b\n1,yesterday\n", fields("", "b"), "line 2: b is \"yesterday\": expected an ISO 8601"),
        (
            b"a;b;c\n1,5;1.234;0.5\n",
            fields("", ""),
            "line 2: column b is \"1.234\", which may have thousands or a fraction",
        ),
        (b"ann,1250,2025-03-01\nbob,400,2025-03-02\n", fields("", ""), "line 1 has \"1250\", which looks like data"),
        (b"{\"a\": 1}\n", fields("b", ""), "no field \"b\""),
        (b"a,b\nx,y,z\nu,v,w\n", fields("", ""), "line 2: it has 3 cells"),
        (b"a,b,c\n1,x,\n2,Doe, J,\n", fields("", ""), "line 3: it has 4 cells"),
        (
            b"Title\r\n\r\na,b\r\n1,2\r\n1,2\r\n3\r\n",
            fields("", ""),
            "line 6: it has 1 cells, and the header has 2: complete it from column b",
        ),
        (b"[\n{\"a\": 1},\n{\n \"a\": ?}]", fields("", ""), "line 4: expected value at column 7"),
        (&cut[..cut.len() - 9], fields("", ""), "cannot use sample: "),
        (b"a,b\n1,1969-01-01\n", fields("", "b"), "before 1970"),
        (b"\xc3\xa4,b\n1,caf\xe9\n", fields("", ""), "line 2: column 2 is not UTF-8"),
        (huge.as_bytes(), fields("", ""), "line 3: a record of"),
        (b"PAR1\x15\0\0", fields("", ""), "it is not text"),
        (b"[{\"a\": 1},", fields("", ""), "the array is not closed"),
        (b"{\"a\": 1}\n{\"a\": }\n", fields("", ""), "line 2: expected value at column 7"),
        (b"{\"partition\": 3}", Form::Records, "no partition 3"),
        (b"{\"vaule\": \"x\"}", Form::Records, "unknown field `vaule`"),
    ];
    for (text, form, wanted) in cases {
        let error = format!("{:#}", check(text, form).err().expect(wanted));
        assert!(error.contains(wanted), "{error}");
    }
}

#[test]
fn a_word_among_numbers_is_named_wherever_it_is() {
    for (rows, line) in [("a,n/a\nb,\nc,1.5", 2), ("a,1.5\nb,n/a", 3)] {
        let notes = check(format!("card,amount\n{rows}"), fields("", "")).unwrap().notes;
        assert_eq!(notes, [format!("column amount is text, since line {line} has \"n/a\"")]);
    }
}

#[test]
fn a_header_in_another_letter_case_gives_the_same_records() {
    let read = |header, key| records(check(format!("{header}\nann,5\n"), fields(key, "")).unwrap());
    for (header, key) in [("card,cents", "card"), ("CARD,CENTS", "CARD")] {
        for other in ["card,cents", "CARD,CENTS", "Card,Cents"] {
            assert_eq!(read(other, key), read(header, key));
        }
    }
    assert_eq!(read("ID,sumCents", "id"), [Record::new(r#"{"ID":"ann","sumCents":5}"#).with_key("ann")]);
    assert_eq!(read("cardId,sumCents", "cardId"), [Record::new(r#"{"cardId":"ann","sumCents":5}"#).with_key("ann")]);
}

#[test]
fn titles_joins_spaces_and_stray_quotes_are_not_taken_for_data() {
    let wanted = [r#"{"card":"ann","cents":1250}"#; 2];
    assert_eq!(values("Payments, March 2025\n\ncard,cents\nann,1250\nann,1250\n"), wanted);
    assert_eq!(values(&"\u{feff}\"card\",\"cents\"\r\n\"ann\",\"1250\"\r\n".repeat(2)), wanted);
    assert_eq!(values("id, name\n1, \"Doe, J\"\n"), [r#"{"id":1,"name":"Doe, J"}"#]);
    assert_eq!(values("region,2017,2018-01\nnorth,1,2\n"), [r#"{"region":"north","2017":1,"2018-01":2}"#]);
    assert_eq!(values("name,score\n\nann,absent\nbob,5\n").len(), 2);
    assert!(
        check("a;b\n1.250;9,99\n", fields("", "")).unwrap().notes[0]
            .contains("1.250 in column a is taken to have thousands")
    );
    assert_eq!(values("0,1\n7,8\n"), [r#"{"0":7,"1":8}"#]);
    assert_eq!(values("Menge;Preis;Tel\n1.250;9,99;+49 301\n"), [r#"{"Menge":1250,"Preis":9.99,"Tel":"+49 301"}"#]);
    let unquoted = Form::Rows(Fields { unquoted: true, ..Fields::default() }.into());
    assert_eq!(
        records(check("a\tb\n\"Best\" buy\t1\n", unquoted).unwrap()),
        [Record::new(r#"{"a":"\"Best\" buy","b":1}"#)]
    );
    let keys = records(check("{\"k\": 1}\n{}\n", fields("k", "")).unwrap()).into_iter().map(|record| record.key);
    assert_eq!(Vec::from_iter(keys), [Some("1".into()), None]);
}

#[test]
fn an_order_of_day_and_month_is_ruled_out_before_a_time_is_refused_for_the_future() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"at\n03/01/2900\n13/01/2900\n").and_then(|()| file.rewind()).unwrap();
    let february = "2900-02-10T00:00:00Z".parse::<Timestamp>().unwrap();
    let future_ms_max = february.as_millisecond() - Timestamp::now().as_millisecond();
    let rules = Rules { topic: Topic { future_ms_max, ..Topic::default() }.into(), ..Rules::plain(1) };
    assert_eq!(
        Input::check(Source::new("sample".into(), file).unwrap(), fields("", "at"), rules).unwrap().count,
        Some(2)
    );
}
