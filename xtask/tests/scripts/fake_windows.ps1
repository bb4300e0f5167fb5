# Takes the place of the package's setup/windows.ps1: a small model of Windows, which is kept in
# machine.json, in the current folder, from one script to the next.

$Machine = Get-Content machine.json -Raw | ConvertFrom-Json -AsHashtable
$InBoxInf = 'mlx4_bus.inf'
$Service = 'SYSTEM\CurrentControlSet\Services\mlx4_bus'

function Save-Machine { ConvertTo-Json $Machine -Depth 9 | Set-Content machine.json }

function Test-Elevated { $Machine.Elevated }
function Get-WindowsBuild { $Machine.Build }
function Get-BootOptions { $Machine.BootOptions }
function Get-Device { $Machine.Devices | ForEach-Object { [pscustomobject] $_ } }
function Get-DeviceInf($InstanceId) { ($Machine.Devices | Where-Object InstanceId -eq $InstanceId).Inf }
function Get-PublishedInf { Get-ChildItem INF }

function Use-Package($Name) {
    foreach ($device in $Machine.Devices | Where-Object InstanceId -match 'DEV_1003') {
        $device.Inf = $Name
        $device.Problem = $Machine.StartProblem
    }
    Set-RegistryValue $Service @{ Name = 'ImagePath'; Kind = 'ExpandString'; Data = "store\$Name" }
}

function Invoke-PnpUtil($Verb, $Inf) {
    $status = $Machine.Status[$Verb] ?? 0
    if ($status -notin 0, 3010) { return $status }
    if ($Verb -eq '/add-driver') {
        $name = (Find-Package $Inf) ?? "oem$(@(Get-PublishedInf).Count).inf"
        Copy-Item -LiteralPath $Inf INF/$name
        if ($Machine.Outranked) { return 259 }
        Use-Package $name
    } elseif ($Verb -eq '/delete-driver') {
        Remove-Item INF/$Inf
        $Machine.Devices | Where-Object Inf -eq $Inf | ForEach-Object { $_.Inf = $null }
    } elseif ($Verb -eq '/scan-devices') {
        $best = @(Get-PublishedInf | Select-String 'mlx4_bus' -List | ForEach-Object Filename)
        $Machine.Devices | Where-Object Inf -eq $null | ForEach-Object { $_.Inf = @($InBoxInf; $best)[-1] }
    }
    Save-Machine
    $status
}

function Set-DeviceDriver($HardwareId, $Inf) {
    if ($HardwareId -eq 'PCI\VEN_15B3&DEV_1003') { Use-Package (Find-Package $Inf) }
    $false
}

function Test-Certificate($Store, $Thumbprint) { "$Store/$Thumbprint" -in $Machine.Certificates }

function Add-Certificate($Store, $File) {
    $Machine.Certificates += "$Store/$([Security.Cryptography.X509Certificates.X509Certificate2]::new($File).Thumbprint)"
    Save-Machine
}

function Remove-Certificate($Store, $Thumbprint) {
    $Machine.Certificates = @($Machine.Certificates -ne "$Store/$Thumbprint")
    Save-Machine
}

function Get-RegistryValue($Key) {
    $values = $Machine.Registry[$Key] ?? @{}
    foreach ($name in $values.Keys) {
        [pscustomobject] @{ Name = $name; Kind = $values[$name][0]; Data = $values[$name][1] }
    }
}

function Set-RegistryValue($Key, $Value) {
    $Machine.Registry[$Key] ??= @{}
    $Machine.Registry[$Key][$Value.Name] = $Value.Kind, $Value.Data
    Save-Machine
}

function Remove-RegistryKey($Key) {
    $Machine.Registry.Remove($Key)
    Save-Machine
}
