"""Tables of any format, and what their cells mean. What a column is for is left to `sources/`.

    table_files.open_table      a file or a DataFrame -> a Table: numbered rows of text
    read.ColumnCells            one column's cells, gathered in the one pass over the rows
    infer_schema.infer_schema   cells -> a Column each: its kind, decimal mark, unit, placeholders
    read.read_column            cells and their Column -> values, by `parse_values.parse_cell`
    write.table_rows            rows -> a CSV file or a workbook

A column's format is inferred once, and stored. Reading never guesses again, so a cell means the
same in any table, whatever its neighbours are.

A column's *convention* says how to read a cell that has two readings: whether 1,200 has a decimal
comma, or 03/04/2025 the day first. It is True or False, or None while nothing has settled it.
"""
