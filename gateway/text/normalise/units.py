"""The symbols that accompany a number: units by their CLDR name, currencies and scales."""

from gateway.text.normalise.patterns import build_alternation

_SYMBOLS_BY_UNIT = {
    "concentr-percent": "%",
    "concentr-permille": "‰",
    "angle-degree": "°",
    "temperature-celsius": "°C ℃ ºC °c",
    "temperature-fahrenheit": "°F ℉ ºF °f",
    "length-kilometer": "km kms Km KM किमी",
    "length-meter": "m",
    "length-centimeter": "cm सेमी",
    "length-millimeter": "mm मिमी",
    "length-micrometer": "µm μm",
    "length-nanometer": "nm",
    "length-mile": "mi",
    "length-yard": "yd",
    "length-foot": "ft",
    "area-square-kilometer": "km² km2",
    "area-square-meter": "m² m2 sqm",
    "area-square-centimeter": "cm²",
    "area-square-foot": "ft² sqft",
    "area-hectare": "ha",
    "volume-cubic-meter": "m³ m3",
    "volume-liter": "L l",
    "volume-deciliter": "dl dL",
    "volume-centiliter": "cl cL",
    "volume-milliliter": "ml mL",
    "volume-gallon": "gal",
    "volume-tablespoon": "tbsp",
    "volume-teaspoon": "tsp",
    "mass-kilogram": "kg kgs Kg KG किग्रा",
    "mass-gram": "g gm",
    "mass-milligram": "mg",
    "mass-microgram": "µg μg mcg",
    "mass-pound": "lb lbs",
    "mass-ounce": "oz",
    "duration-year": "yr yrs",
    "duration-month": "mo",
    "duration-week": "wk wks",
    "duration-hour": "h hr hrs",
    "duration-minute": "min mins",
    "duration-second": "s sec secs",
    "duration-millisecond": "ms",
    "duration-microsecond": "µs μs",
    "duration-nanosecond": "ns",
    "digital-kilobyte": "kB KB Ko ko",
    "digital-megabyte": "MB Mo",
    "digital-gigabyte": "GB gb Go",
    "digital-terabyte": "TB To",
    "digital-kilobit": "kbit",
    "digital-megabit": "Mb Mbit",
    "digital-gigabit": "Gb Gbit",
    "frequency-hertz": "Hz",
    "frequency-kilohertz": "kHz",
    "frequency-megahertz": "MHz",
    "frequency-gigahertz": "GHz",
    "power-watt": "W",
    "power-kilowatt": "kW",
    "power-megawatt": "MW",
    "power-gigawatt": "GW",
    "power-horsepower": "hp",
    "energy-kilowatt-hour": "kWh",
    "energy-kilocalorie": "kcal",
    "energy-kilojoule": "kJ",
    "electric-volt": "V",
    "electric-milliampere": "mA",
    "pressure-hectopascal": "hPa",
    "pressure-kilopascal": "kPa",
    "pressure-millimeter-ofhg": "mmHg",
    "acceleration-meter-per-square-second": "m/s² m/s2",
    "graphics-pixel": "px",
}
UNITS = {symbol: unit for unit, symbols in _SYMBOLS_BY_UNIT.items() for symbol in symbols.split()} | {
    "° C": "temperature-celsius",
    "° F": "temperature-fahrenheit",
    "sq ft": "area-square-foot",
    "sq. ft": "area-square-foot",
    "sq km": "area-square-kilometer",
    "fl oz": "volume-fluid-ounce",
}
RATE_UNITS = {
    "mph": "mi/h",
    "kph": "km/h",
    "kmph": "km/h",
    "kbps": "kbit/s",
    "Kbps": "kbit/s",
    "Mbps": "Mb/s",
    "Gbps": "Gb/s",
}
# In other languages these may be English words: "Top 10 To Watch".
FRENCH_ONLY_UNITS = {"Ko", "ko", "Mo", "Go", "To"}

CURRENCY_SYMBOLS = {
    "$": "dollar",
    "€": "EUR",
    "£": "GBP",
    "₹": "INR",
    "₩": "KRW",
    "₽": "RUB",
    "৳": "BDT",
    "₦": "NGN",
    "US$": "USD",
    "C$": "CAD",
    "CA$": "CAD",
    "A$": "AUD",
    "AU$": "AUD",
    "NZ$": "NZD",
    "S$": "SGD",
    "HK$": "HKD",
    "R$": "BRL",
    "Rs": "INR",
    "rs": "INR",
    "RS": "INR",
    "₨": "INR",
    "¢": "cent",
}
CURRENCY_CODES = (
    *("USD", "EUR", "GBP", "INR", "JPY", "CNY", "CAD", "AUD", "NZD", "CHF"),
    *("SGD", "HKD", "AED", "BRL", "MXN", "KRW", "ZAR", "SEK", "BDT"),
)
MINOR_UNITS = {"GBP": "penny", "INR": "paisa", "EUR": "eurocent"} | dict.fromkeys(
    ("dollar", "USD", "CAD", "AUD", "NZD", "SGD", "HKD", "BRL", "MXN"), "cent"
)

_ABBREVIATIONS_BY_SCALE = {
    "thousand": "k K",
    "million": "m M mn MM Mio Mio.",
    "billion": "b B bn Bn Md Mds Mrd Mrd.",
    "trillion": "T tn",
    "lakh": "L",
    "crore": "cr Cr",
}
SCALE_ABBREVIATIONS = {
    abbreviation: scale
    for scale, abbreviations in _ABBREVIATIONS_BY_SCALE.items()
    for abbreviation in abbreviations.split()
}
SCALE_WORD = r"(?i:(?:hundred|thousand|mille|[mb]illion|milliard|trillion|lakh|lac|crore)s?)\b"

_MEASURE_SYMBOL = build_alternation([*UNITS.keys() - FRENCH_ONLY_UNITS, *RATE_UNITS, *CURRENCY_CODES])
# Matches a following unit or currency, which makes the digits a quantity regardless of their format.
MEASURE_AHEAD = rf" ?(?:[%°€$£₹]|{_MEASURE_SYMBOL}(?![\w'’]))"
